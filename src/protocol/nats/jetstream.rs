//! JetStream's requests and answers, which are JSON on subjects under `$JS`.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

/// A stream takes one message of each id within its duplicate window.
pub const ID_HEADER: &str = "Nats-Msg-Id";

pub const CONSUMER_NOT_FOUND: u32 = 10014;
pub const MESSAGE_TOO_LARGE: u32 = 10054;
pub const NOT_CLUSTERED: u32 = 10074;
pub const TOO_MANY_ACKS_PENDING: u32 = 10121;
pub const STREAM_NOT_FOUND: u32 = 10059;

/// How many deliveries a consumer may have unacknowledged.
pub const MAX_ACK_PENDING: u32 = 4096;
const ACK_WAIT: Duration = Duration::from_secs(30);

pub struct Request {
    pub subject: String,
    pub body: String,
}

/// The parts of any answer that matter here.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub error: Option<Error>,
    /// Where the stream has a published message. For a duplicate, where it has the first.
    pub seq: u64,
    pub config: Settings,
    pub delivered: Progress,
    pub ack_floor: Progress,
    pub num_ack_pending: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Error {
    pub err_code: u32,
    pub description: String,
}

/// Of a stream or a consumer.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// Not above 0 if there is no limit.
    pub max_msg_size: i64,
    pub opt_start_seq: u64,
    /// The most messages that one pull may ask for, or 0 if there is no limit.
    pub max_batch: i64,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub consumer_seq: u64,
    pub stream_seq: u64,
}

impl Answer {
    /// Of a consumer.
    pub fn has_unacknowledged(&self) -> bool {
        self.num_ack_pending > 0 || self.delivered.consumer_seq != self.ack_floor.consumer_seq
    }

    /// Of a consumer: a place in its stream.
    pub fn first_unacknowledged(&self) -> u64 {
        let after_acks = self.ack_floor.stream_seq.saturating_add(1);
        after_acks.max(self.config.opt_start_seq)
    }

    pub fn parse(payload: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(payload).map_err(|cause| format!("unreadable answer: {cause}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} (error {})", self.description, self.err_code)
    }
}

impl Progress {
    /// Of a delivery, from the subject that its ack goes to. `None` for a redelivery.
    pub fn of_first_delivery(reply_to: &str) -> Option<Self> {
        // The longer form has a domain and an account ahead of the stream and the consumer.
        let skipped = if reply_to.split('.').count() > 9 {
            6
        } else {
            4
        };
        let mut numbers = reply_to.split('.').skip(skipped).map(str::parse);
        let mut next = || numbers.next()?.ok();
        let (deliveries, stream_seq, consumer_seq) = (next()?, next()?, next()?);
        (deliveries == 1).then_some(Self {
            consumer_seq,
            stream_seq,
        })
    }
}

/// One member's stream and durable consumer.
pub struct Names {
    stream: String,
    consumer: String,
    /// Where the member publishes.
    pub subject: String,
}

impl Names {
    /// Both hold only letters, digits, `-` and `_`, but `member` may hold `.` too.
    pub fn new(stream: &str, member: &str) -> Self {
        let consumer = member.replace('.', "~");
        Self {
            subject: format!("restante.{stream}.{consumer}"),
            stream: stream.to_owned(),
            consumer,
        }
    }

    pub fn find_stream(&self) -> Request {
        let subject = format!("$JS.API.STREAM.INFO.{}", self.stream);
        let body = String::new();
        Request { subject, body }
    }

    /// A full stream refuses new messages, so that their senders keep them.
    pub fn create_stream(&self, replicas: u8, max_age: Option<Duration>) -> Request {
        let settings = json!({
            "name": self.stream,
            "subjects": [format!("restante.{}.*", self.stream)],
            "retention": "limits",
            "discard": "new",
            "storage": "file",
            "num_replicas": replicas,
            "max_age": max_age.map_or(0, nanoseconds),
        });
        Request {
            subject: format!("$JS.API.STREAM.CREATE.{}", self.stream),
            body: settings.to_string(),
        }
    }

    pub fn find_consumer(&self) -> Request {
        self.about_consumer("INFO", String::new())
    }

    pub fn delete_consumer(&self) -> Request {
        self.about_consumer("DELETE", String::new())
    }

    /// An ack to it covers all earlier deliveries too. With a `max_ack_pending` of 0, the server
    /// chooses.
    pub fn create_consumer(&self, first: u64, max_ack_pending: u32) -> Request {
        let settings = json!({
            "stream_name": self.stream,
            "config": {
                "durable_name": self.consumer,
                "deliver_policy": "by_start_sequence",
                "opt_start_seq": first,
                "ack_policy": "all",
                "ack_wait": nanoseconds(ACK_WAIT),
                "max_ack_pending": max_ack_pending,
            },
        });
        self.about_consumer("DURABLE.CREATE", settings.to_string())
    }

    /// Asks for whatever comes within `lifetime`, up to `batch` messages and `max_bytes`.
    pub fn pull(&self, lifetime: Duration, batch: u32, max_bytes: usize) -> Request {
        let expires = nanoseconds(lifetime);
        let body = json!({ "batch": batch, "expires": expires, "max_bytes": max_bytes });
        self.about_consumer("MSG.NEXT", body.to_string())
    }

    fn about_consumer(&self, action: &str, body: String) -> Request {
        let (stream, consumer) = (&self.stream, &self.consumer);
        let subject = format!("$JS.API.CONSUMER.{action}.{stream}.{consumer}");
        Request { subject, body }
    }
}

fn nanoseconds(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}
