use super::*;

const LIMITS: FrameLimits = FrameLimits {
    head_bytes: 200,
    headers: 4,
    body_bytes: 16,
};

/// Decodes `stream` as it arrives `piece` bytes at a time, into one line of text per frame.
fn decode(version: Version, stream: &[u8], piece: usize) -> Result<Vec<String>, FrameError> {
    let mut decoder = Decoder::new(LIMITS);
    decoder.version = version;
    let (mut frames, mut buffer) = (Vec::new(), Vec::new());
    for arrived in stream.chunks(piece) {
        buffer.extend_from_slice(arrived);
        loop {
            let Decoded { consumed, frame } = decoder.decode(&buffer)?;
            let described = frame.as_ref().map(describe);
            buffer.drain(..consumed);
            let Some(described) = described else { break };
            frames.push(described);
        }
    }
    Ok(frames)
}

fn describe(frame: &Frame<'_>) -> String {
    let headers = frame
        .headers()
        .map(|(name, value)| format!("[{name}={value}]"));
    let headers: String = headers.collect();
    format!("{}{headers}{}", frame.command, frame.body.escape_ascii())
}

fn decode_one(version: Version, stream: &[u8]) -> String {
    decode(version, stream, usize::MAX).unwrap().concat()
}

#[test]
fn frames_are_the_same_however_the_stream_is_cut() {
    let stream =
        b"\n\r\nSEND\r\na:b:c\r\n\r\nhi\0\n\0SEND\ncontent-length:3\n\n\0\n\0\0ACK\n\n\0\n";
    for piece in 1..=stream.len() {
        assert_eq!(
            decode(Version::V1_2, stream, piece).unwrap(),
            ["SEND[a=b:c]hi", r"SEND[content-length=3]\x00\n\x00", "ACK"]
        );
    }
}

#[test]
fn escapes_and_spaces_are_read_as_each_version_has_them() {
    let stream = "SEND\na\\cb: \\n\\c\\\\\\r\\é\\ \nempty: \n\n\0".as_bytes();
    for (version, expected) in [
        (Version::V1_0, "SEND[a:b=\n:\\\\r\\é\\][empty=]"),
        (Version::V1_1, "SEND[a:b= \n:\\\\r\\é\\ ][empty= ]"),
        (Version::V1_2, "SEND[a:b= \n:\\\r\\é\\ ][empty= ]"),
    ] {
        assert_eq!(decode_one(version, stream), expected);
    }
}

#[test]
fn the_first_of_repeated_headers_counts() {
    let mut decoder = Decoder::new(LIMITS);
    let stream = b"SEND\ncontent-length:1\ncontent-length:2\n\nx\0";
    let frame = decoder.decode(stream).unwrap().frame.unwrap();
    assert_eq!(frame.header("content-length"), Some("1"));
    assert_eq!(frame.body, b"x");
}

#[test]
fn each_fault_is_named_without_waiting_for_the_rest_of_the_frame() {
    let long_header = [b"SEND\na:".as_slice(), &[b'x'; 200]].concat();
    let faults: [(&[u8], _); 11] = [
        (b"GET / HTTP/1.1\r\n", FrameError::NoCommand),
        (&[b'X'; 32], FrameError::NoCommand),
        (b"SEND\nno colon\n", FrameError::HeaderWithoutColon),
        (b"SEND\na:b\n\0", FrameError::NulInHead),
        (b"SEND\na:\xff\n\n\0", FrameError::HeadNotUtf8),
        (b"SEND\ncontent-length:-1\n\n", FrameError::BadContentLength),
        (
            b"SEND\ncontent-length:1\n\nxy",
            FrameError::BodyNotTerminated,
        ),
        (&long_header, FrameError::HeadTooLarge(200)),
        (b"SEND\na:\nb:\nc:\nd:\ne:\n", FrameError::TooManyHeaders(4)),
        (b"SEND\ncontent-length:17\n\n", FrameError::BodyTooLarge(16)),
        (b"SEND\n\n12345678901234567", FrameError::BodyTooLarge(16)),
    ];
    for (stream, fault) in faults {
        for piece in [1, usize::MAX] {
            assert_eq!(decode(Version::V1_2, stream, piece), Err(fault));
        }
    }
}

#[test]
fn a_frame_at_every_limit_is_accepted() {
    let head = format!("SEND\na:\nb:\nc:\nd:{}\n\n", "x".repeat(182));
    assert_eq!(head.len(), LIMITS.head_bytes);
    let stream = format!("{head}1234567890123456\0");
    assert!(decode_one(Version::V1_2, stream.as_bytes()).ends_with("]1234567890123456"));
}

#[test]
fn bytes_already_scanned_are_not_looked_at_again() {
    // A second look would find the NUL that replaces an earlier byte.
    for (first, second) in [
        ("SEND\n\nabc", "SEND\n\na\0cd"),
        ("SEND\nlong:abc", "SEND\nlong:a\0cd"),
    ] {
        let mut decoder = Decoder::new(LIMITS);
        assert!(decoder.decode(first.as_bytes()).unwrap().frame.is_none());
        assert!(decoder.decode(second.as_bytes()).unwrap().frame.is_none());
    }
}

#[test]
fn no_text_breaks_out_of_its_header() {
    for (version, expected) in [
        (Version::V1_0, "MESSAGE\nx\\c\\n:a:\\\r\\n\u{fffd}\n\n\0\n"),
        (
            Version::V1_1,
            "MESSAGE\nx\\c\\n:a\\c\\\\\r\\n\u{fffd}\n\n\0\n",
        ),
        (
            Version::V1_2,
            "MESSAGE\nx\\c\\n:a\\c\\\\\\r\\n\u{fffd}\n\n\0\n",
        ),
    ] {
        let mut out = Vec::new();
        FrameWriter::new(&mut out, version, "MESSAGE")
            .start_custom("x:\n")
            .append("a:\\\r\n\0")
            .finish(b"");
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}

#[test]
fn what_is_written_is_read_back() {
    let text = " \\c:\r\n😀\r";
    let mut out = Vec::new();
    FrameWriter::new(&mut out, Version::V1_2, "SEND")
        .start_custom(text)
        .append(text)
        .number("n", -12)
        .finish(b"body");
    let expected = format!("SEND[{text}={text}][n=-12]body");
    assert_eq!(decode_one(Version::V1_2, &out), expected);
}
