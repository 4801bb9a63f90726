//! The reactor on loopback sockets, under an owner that speaks in lines.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread;

use super::reading::READ_BUDGET;
use super::*;
use crate::protocol::{KeepAlive, Output};

const MIB: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(60);

/// Takes whole lines. `echo`, `hold` and `bye` are answered with themselves; `pause` pauses.
#[derive(Default)]
struct Owner {
    keep_alive: KeepAlive,
    time_limit: Option<Duration>,
    /// Each `hold` makes a new one, and its answer waits for that.
    revision: Revision,
    lines: Vec<(SocketId, Vec<u8>)>,
    resumed: Vec<SocketId>,
    endings: Vec<(SocketId, Ending)>,
}

/// How much of the retained input is known to hold no line feed.
type Scanned = usize;

impl Handler<Scanned> for Owner {
    fn admit(&mut self, _: &Arrival, controls: &mut Controls) -> Option<Scanned> {
        controls.keep_alive = self.keep_alive;
        controls.deadline = self.time_limit.map(|limit| Instant::now() + limit);
        Some(0)
    }

    fn receive(
        &mut self,
        id: SocketId,
        scanned: &mut Scanned,
        input: &[u8],
        controls: &mut Controls,
    ) -> usize {
        let mut taken = 0;
        while controls.intake == Intake::Open && !controls.output.closing {
            let rest = &input[taken..];
            if !rest[*scanned..].contains(&b'\n') {
                *scanned = rest.len();
                break;
            }
            let length = std::io::BufRead::skip_until(&mut &rest[..], b'\n').unwrap();
            let line = &rest[..length];
            let says = |word: &str| line.starts_with(word.as_bytes());
            let start = controls.output.bytes.len();
            if says("echo") || says("hold") || says("bye") {
                controls.output.bytes.extend(line);
            }
            if says("hold") {
                self.revision = self.revision.next();
                controls.output.fence(start, self.revision);
            }
            controls.output.closing |= says("bye");
            if says("pause") {
                controls.intake = Intake::Paused;
            }
            self.lines.push((id, line.to_vec()));
            (taken, *scanned) = (taken + length, 0);
        }
        taken
    }

    fn resume_output(&mut self, id: SocketId, _: &mut Scanned) {
        self.resumed.push(id);
    }

    fn end(&mut self, id: SocketId, _: Scanned, ending: Ending, _: &mut Output) {
        self.endings.push((id, ending));
    }
}

struct Rig {
    reactor: Reactor<Scanned>,
    owner: Owner,
    address: SocketAddr,
}

impl Rig {
    fn new() -> Self {
        Self::with_memory(usize::MAX)
    }

    fn with_memory(max_buffered_bytes: usize) -> Self {
        let mut reactor = Reactor::new(max_buffered_bytes, BusyPoll::Auto).unwrap();
        let address = reactor.listen(([127, 0, 0, 1], 0).into(), None).unwrap();
        Self {
            reactor,
            owner: Owner::default(),
            address,
        }
    }

    fn client(&mut self) -> (TcpStream, SocketId) {
        let id = self.reactor.next_id();
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.set_write_timeout(Some(TIMEOUT)).unwrap();
        self.turn_until(|rig| rig.reactor.next_id() != id);
        (socket, id)
    }

    /// Reads as if `skew` had passed since the poll.
    fn read_after(&mut self, skew: Duration) {
        self.reactor.poll(Some(Duration::from_millis(5))).unwrap();
        self.reactor.now += skew;
        self.reactor.read(&mut self.owner);
    }

    fn turn(&mut self) {
        self.read_after(Duration::ZERO);
        self.write();
        self.flush();
    }

    fn write(&mut self) {
        self.reactor.write(self.reactor.durable);
    }

    fn flush(&mut self) {
        self.reactor.write(self.owner.revision);
    }

    fn turn_until(&mut self, mut condition: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + TIMEOUT;
        while !condition(self) {
            assert!(Instant::now() < deadline, "{:?}", self.owner.endings);
            self.turn();
        }
    }

    /// Turns while a blocking client does its part.
    fn serve<R: Send>(&mut self, client: impl FnOnce() -> R + Send) -> R {
        thread::scope(|scope| {
            let client = scope.spawn(client);
            self.turn_until(|_| client.is_finished());
            client.join().unwrap()
        })
    }

    fn connection(&self, id: SocketId) -> &Connection<Scanned> {
        &self.reactor.connections[id.key()]
    }

    /// Without a turn, so that the input stays unread.
    fn wait_for_input(&self, id: SocketId) {
        let deadline = Instant::now() + TIMEOUT;
        while !self.connection(id).transport.has_unread_input() {
            assert!(Instant::now() < deadline);
            thread::yield_now();
        }
    }

    /// Delivers until the socket and the buffer are both full, and returns how much that took.
    fn fill_output(&mut self, id: SocketId) -> usize {
        let mut delivered = 0;
        self.turn_until(|rig| rig.connection(id).outbound.sink == Sink::Ready);
        self.turn_until(|rig| {
            while rig.reactor.has_room(id) {
                (rig.reactor).deliver(id, |_, it| {
                    it.output.bytes.extend_from_slice(&[b'd'; 1 << 16])
                });
                delivered += 1 << 16;
            }
            rig.connection(id).outbound.sink == Sink::Full
        });
        delivered
    }
}

fn line(word: &str, length: usize) -> Vec<u8> {
    let filler = b"0123456789abcde".repeat(length / 15 + 1);
    [word.as_bytes(), &filler[..length - word.len() - 1], b"\n"].concat()
}

fn read_to_end(mut socket: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    socket.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn frames_of_any_size_arrive_whole_and_leave_no_memory_behind() {
    let mut rig = Rig::new();
    let (mut client, id) = rig.client();
    let lines = [9, 70_000, 10, 3 * MIB, 60_000, READ_BUDGET, 11].map(|size| line("data", size));
    rig.serve(|| client.write_all(&lines.concat()).unwrap());
    rig.turn_until(|rig| rig.owner.lines.len() == lines.len());
    assert!(rig.owner.lines.iter().map(|(_, line)| line).eq(&lines));
    let connection = rig.connection(id);
    assert_eq!(connection.inbound.retained.capacity(), 0);
    assert_eq!(connection.controls.output.bytes.capacity(), 0);
    rig.turn_until(|rig| rig.reactor.time_until_due().is_none());
}

#[test]
fn a_hang_up_that_comes_with_the_data_is_seen_and_still_answered() {
    let mut rig = Rig::new();
    let (mut client, _) = rig.client();
    client.write_all(b"echo\n").unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(rig.serve(|| read_to_end(&client)), b"echo\n");
    assert!(matches!(rig.owner.endings[..], [(_, Ending::Left)]));
    rig.turn_until(|rig| rig.reactor.connections.is_empty());
}

#[test]
fn a_flood_gets_no_more_than_its_budget_in_a_turn() {
    let mut rig = Rig::new();
    let (mut client, _) = rig.client();
    let flood = thread::spawn(move || client.write_all(&line("data", 1024).repeat(16 << 10)));
    let mut seen = 0;
    rig.turn_until(|rig| {
        assert!(rig.owner.lines.len() - seen <= READ_BUDGET / 1024);
        seen = rig.owner.lines.len();
        thread::sleep(Duration::from_millis(2));
        seen == 16 << 10
    });
    flood.join().unwrap().unwrap();
}

#[test]
fn fenced_output_is_written_only_when_released() {
    let mut rig = Rig::new();
    let (mut client, id) = rig.client();
    client.write_all(b"echo\nhold\n").unwrap();
    rig.wait_for_input(id);
    rig.read_after(Duration::ZERO);
    rig.write();

    assert_eq!(rustix::io::ioctl_fionread(&client), Ok(5));
    rig.flush();
    client.read_exact(&mut [0; 10]).unwrap();
}

#[test]
fn a_flush_waits_briefly_for_those_who_shared_the_last_and_never_for_a_lone_publisher() {
    fn ask(rig: &mut Rig, (client, id): &mut (TcpStream, SocketId)) {
        client.write_all(b"echo\nhold\n").unwrap();
        rig.wait_for_input(*id);
        rig.read_after(Duration::ZERO);
        rig.write();
    }
    let mut rig = Rig::new();
    let (mut first, mut second) = (rig.client(), rig.client());
    ask(&mut rig, &mut first);
    rig.flush();
    ask(&mut rig, &mut first);
    let now = Instant::now();
    assert!(!rig.reactor.should_delay_flush(now));

    ask(&mut rig, &mut second);
    rig.flush();
    ask(&mut rig, &mut first);
    assert!(rig.reactor.should_delay_flush(now));
    assert!(!rig.reactor.should_delay_flush(now + group_commit::GRACE));
    ask(&mut rig, &mut second);
    assert!(!rig.reactor.should_delay_flush(now));
}

#[test]
fn a_client_that_reads_no_answers_is_not_read_until_it_does() {
    let mut rig = Rig::new();
    let (client, id) = rig.client();
    let requests = line("echo", 1 << 16).repeat(512);
    thread::scope(|scope| {
        scope.spawn(|| (&client).write_all(&requests).unwrap());
        rig.turn_until(|rig| rig.connection(id).is_paused());
        (0..20).for_each(|_| rig.turn());
        assert!(rig.connection(id).unsent() <= 2 * MIB);
        let mut answers = vec![0; requests.len()];
        rig.serve(|| (&client).read_exact(&mut answers).unwrap());
        assert!(answers == requests);
    });
}

#[test]
fn a_full_delivery_buffer_stops_deliveries_but_not_reading() {
    let mut rig = Rig::new();
    let (mut client, id) = rig.client();
    let delivered = rig.fill_output(id);
    client.write_all(b"ack\n").unwrap();
    rig.turn_until(|rig| rig.owner.lines.len() == 1);
    rig.serve(|| client.read_exact(&mut vec![0; delivered]).unwrap());
    rig.turn_until(|rig| rig.owner.resumed.contains(&id));
    assert!(rig.reactor.has_room(id));
}

#[test]
fn last_words_reach_a_client_that_is_still_sending() {
    let mut rig = Rig::new();
    let (mut client, _) = rig.client();
    let heard = rig.serve(|| {
        client.write_all(b"bye\n").unwrap();
        client.write_all(&line("data", 16 * MIB)).unwrap();
        read_to_end(&client)
    });
    assert_eq!(heard, b"bye\n");
    assert_eq!(rig.reactor.connections.len(), 1, "it has not hung up");
    let deadline = rig.reactor.timers.first().unwrap().0;
    rig.reactor.now = deadline;
    rig.reactor.read(&mut rig.owner);
    assert!(rig.reactor.connections.is_empty());
}

#[test]
fn what_a_client_sent_before_a_reset_is_still_read() {
    let mut rig = Rig::new();
    let (mut client, id) = rig.client();
    client.write_all(b"pause\n").unwrap();
    rig.turn_until(|rig| rig.owner.lines.len() == 1);
    client.write_all(b"last\n").unwrap();
    drop(client);
    rig.turn_until(|rig| {
        rig.reactor.deliver(id, |_, it| it.output.bytes.push(b'd'));
        rig.connection(id).outbound.sink == Sink::Broken
    });
    rig.reactor
        .update(id, |_, controls| controls.intake = Intake::Open);
    rig.turn_until(|rig| rig.reactor.connections.is_empty());
    assert_eq!(rig.owner.lines[1].1, b"last\n");
}

#[test]
fn an_idle_connection_gets_beats_and_a_silent_one_is_dropped() {
    let mut rig = Rig::new();
    rig.owner.keep_alive.send_after = Some(Duration::from_millis(10));
    rig.owner.keep_alive.beat = b"!";
    let (mut client, id) = rig.client();
    rig.serve(|| client.read_exact(&mut [0; 3]).unwrap());
    let allowed = Some(Duration::from_millis(10));
    (rig.reactor).update(id, |_, controls| controls.keep_alive.drop_after = allowed);
    rig.turn_until(|rig| matches!(rig.owner.endings[..], [(_, Ending::Silent)]));
}

#[test]
fn a_paused_connection_never_times_out_and_resumes_where_it_stopped() {
    let mut rig = Rig::new();
    let (mut client, id) = rig.client();
    client.write_all(b"pause\nnext\n").unwrap();
    rig.turn_until(|rig| !rig.owner.lines.is_empty());
    rig.reactor.update(id, |_, controls| {
        controls.keep_alive.drop_after = Some(Duration::from_millis(1));
        controls.deadline = Some(Instant::now());
    });
    (0..10).for_each(|_| rig.turn());
    assert_eq!((rig.owner.lines.len(), rig.owner.endings.len()), (1, 0));
    rig.reactor
        .update(id, |_, controls| controls.intake = Intake::Open);
    rig.turn();
    assert_eq!(rig.owner.lines.len(), 2);
}

#[test]
fn a_stall_of_our_own_loop_drops_nobody() {
    let mut rig = Rig::new();
    rig.owner.keep_alive.drop_after = Some(Duration::from_secs(100));
    rig.owner.time_limit = Some(Duration::from_secs(100));
    let (mut client, id) = rig.client();
    client.write_all(b"beat\n").unwrap();
    rig.wait_for_input(id);
    rig.reactor.now += Duration::from_secs(200);
    rig.reactor.read(&mut rig.owner);
    assert!(rig.owner.endings.is_empty());
}

#[test]
fn large_frames_that_exceed_the_memory_together_arrive_one_by_one() {
    let mut rig = Rig::with_memory(2 * MIB);
    let frame = line("data", 6 * MIB);
    let clients: Vec<_> = (0..6).map(|_| rig.client()).collect();
    thread::scope(|scope| {
        for (client, _) in &clients {
            scope.spawn(|| (&*client).write_all(&frame).unwrap());
        }
        rig.turn_until(|rig| {
            let retained = |(_, id): &(_, _)| rig.connection(*id).inbound.retained.len();
            assert!(clients.iter().map(retained).sum::<usize>() < 8 * MIB);
            rig.owner.lines.len() == clients.len()
        });
    });
}

#[test]
fn a_stalled_sender_gives_way_when_input_memory_is_exhausted() {
    let mut rig = Rig::with_memory(MIB);
    let (mut hog, hog_id) = rig.client();
    let (mut small, _) = rig.client();
    rig.serve(|| hog.write_all(&[b'h'; MIB]).unwrap());
    rig.turn_until(|rig| rig.connection(hog_id).inbound.retained.len() == MIB);
    small.write_all(b"small\nunfinished").unwrap();
    rig.turn_until(|rig| rig.owner.lines.len() == 1);
    rig.read_after(Duration::from_secs(6));
    assert!(matches!(rig.owner.endings[..], [(id, Ending::Stalled)] if id == hog_id));
}

#[test]
fn a_stalled_reader_gives_way_when_output_memory_is_exhausted() {
    let mut rig = Rig::with_memory(MIB);
    let (_hog, hog_id) = rig.client();
    let (_healthy, healthy_id) = rig.client();
    (rig.reactor).deliver(hog_id, |_, it| it.output.bytes.resize(64 * MIB, 0));
    assert!(!rig.reactor.has_room(healthy_id));
    rig.turn_until(|rig| {
        rig.read_after(Duration::from_secs(6));
        !rig.owner.resumed.is_empty()
    });
    assert!(matches!(rig.owner.endings[..], [(id, Ending::Stalled)] if id == hog_id));
    assert!(rig.reactor.has_room(healthy_id));
}

#[test]
fn an_outgoing_connection_carries_a_large_frame_both_ways_under_tls() {
    let directory = tempfile::tempdir().unwrap();
    let (certificate, key) = (directory.path().join("c"), directory.path().join("k"));
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    std::fs::write(&certificate, issued.cert.pem()).unwrap();
    std::fs::write(&key, issued.signing_key.serialize_pem()).unwrap();

    let mut rig = Rig::new();
    let files = crate::config::TlsFiles {
        certificate: certificate.clone(),
        key,
        client_ca: None,
    };
    let config = tls::server_config(&files).unwrap();
    let address = (rig.reactor.listen(([127, 0, 0, 1], 0).into(), Some(config))).unwrap();
    let trust = tls::client_config(Some(&certificate)).unwrap();
    let session = rustls::ClientConnection::new(trust, "localhost".try_into().unwrap()).unwrap();
    let mut controls = Controls::default();
    controls.output.bytes = line("bye", 5 * MIB);
    (rig.reactor.connect(address, Some(session), 0, controls)).unwrap();

    rig.turn_until(|rig| rig.reactor.connections.is_empty());
    let lines: Vec<_> = rig.owner.lines.iter().map(|(_, line)| line).collect();
    assert!(lines == [&line("bye", 5 * MIB); 2]);
}

#[test]
fn a_refused_outgoing_connection_ends_with_the_cause() {
    use rustix::net::{AddressFamily, SocketType, bind, getsockname, socket};
    let deaf = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    bind(&deaf, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let address = getsockname(&deaf).unwrap().try_into().unwrap();
    let mut rig = Rig::new();
    (rig.reactor.connect(address, None, 0, Controls::default())).unwrap();
    rig.turn_until(|rig| rig.reactor.connections.is_empty());
    let [(_, Ending::Failed(cause))] = &rig.owner.endings[..] else {
        panic!("{:?}", rig.owner.endings);
    };
    assert_eq!(cause.kind(), ErrorKind::ConnectionRefused);
}
