//! Telling protocols apart by a client's first bytes. In all of them the client speaks first.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Greeting {
    OpenWire,
    Http,
    Tls,
    Amqp,
    Mqtt,
    /// Left to the listener's text protocol, STOMP or HTTP, to take or to refuse.
    Other,
}

impl Greeting {
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenWire => "OpenWire",
            Self::Http => "HTTP",
            Self::Tls => "TLS",
            Self::Amqp => "AMQP",
            Self::Mqtt => "MQTT",
            Self::Other => "STOMP",
        }
    }
}

const OPENINGS: &[(&[u8], Greeting)] = &[
    // The top byte of a short frame's length.
    (b"\0", Greeting::OpenWire),
    (b"\x16\x03", Greeting::Tls),
    (b"AMQP", Greeting::Amqp),
    (b"\x10", Greeting::Mqtt),
    (b"GET ", Greeting::Http),
    (b"HEAD ", Greeting::Http),
    (b"POST ", Greeting::Http),
    (b"PUT ", Greeting::Http),
    (b"PATCH ", Greeting::Http),
    (b"DELETE ", Greeting::Http),
    (b"OPTIONS ", Greeting::Http),
    (b"PRI * ", Greeting::Http),
];

/// `None` until there are enough bytes to tell.
pub(super) fn recognise(input: &[u8]) -> Option<Greeting> {
    let agrees = |opening: &[u8]| opening.iter().zip(input).all(|(one, other)| one == other);
    match OPENINGS.iter().find(|(opening, _)| agrees(opening)) {
        Some(&(opening, greeting)) => (input.len() >= opening.len()).then_some(greeting),
        None => Some(Greeting::Other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_prefix_of_a_greeting_is_mistaken_for_another() {
        let samples: [(&[u8], _); 7] = [
            (b"\0\0\x01\x52\x01ActiveMQ", Greeting::OpenWire),
            (b"CONNECT\r\n", Greeting::Other),
            (b"\nSTOMP\n", Greeting::Other),
            (b"ACK\n", Greeting::Other),
            (b"PUT / HTTP/1.1", Greeting::Http),
            (b"\x16\x03\x01", Greeting::Tls),
            (b"AMQP\0\x01", Greeting::Amqp),
        ];
        for (bytes, greeting) in samples {
            assert_eq!(recognise(bytes), Some(greeting));
            assert!(
                (0..bytes.len())
                    .all(|cut| recognise(&bytes[..cut]).is_none_or(|it| it == greeting))
            );
        }
    }
}
