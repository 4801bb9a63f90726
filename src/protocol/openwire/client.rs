//! The client's end of a connection, for links to other brokers.

use std::time::Duration;

use super::codec::*;
use super::session::BEAT;
use crate::config::Limits;
use crate::message::java::values::Spelling;
use crate::message::{Address, Message};
use crate::protocol::KeepAlive;

const MAX_INACTIVITY: Duration = Duration::from_secs(30);
/// Until the login has succeeded.
const MAX_GREETING_BYTES: usize = 256 << 10;
const MAX_FRAME_BYTES: usize = Limits::MESSAGE_BYTES_CEILING + MAX_GREETING_BYTES;
/// Command ids up to [`u16::MAX`] are the tickets of sends.
const LOGIN_ID: i32 = 1 << 16;
const SETUP_ID: i32 = LOGIN_ID + 1;
const SESSION: i64 = 1;

pub struct Settings {
    /// Has to differ from that of any other connection to the broker.
    pub connection_id: String,
    pub client_id: String,
    pub user: Option<String>,
    pub password: Option<String>,
    /// The login is given only to a Restante broker of this name.
    pub member: Option<String>,
}

#[allow(
    clippy::large_enum_variant,
    reason = "a box would be an allocation per message"
)]
pub enum News<'a> {
    /// The login has succeeded.
    Ready,
    Answer {
        ticket: u16,
        refusal: Option<Exception<'a>>,
    },
    Dispatch(MessageDispatch<'a>),
}

pub struct Subscription<'a> {
    pub from: Address<&'a str>,
    pub durable_name: Option<&'a str>,
    pub selector: Option<&'a str>,
    pub prefetch: i32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Greeting,
    Introduction,
    LoggingIn,
    Ready,
}

pub struct Client {
    settings: Settings,
    phase: Phase,
    /// What both ends have agreed, once the broker has greeted.
    terms: Offer,
    consumers: i64,
}

impl Client {
    pub fn open(settings: Settings, out: &mut Vec<u8>) -> Self {
        let terms = Offer {
            version: Version::NEWEST,
            max_inactivity: Some(MAX_INACTIVITY),
            max_frame_bytes: None,
            provider_name: PROVIDER.into(),
            provider_version: env!("CARGO_PKG_VERSION").into(),
        };
        terms.write(out);
        Self {
            settings,
            phase: Phase::Greeting,
            terms,
            consumers: 0,
        }
    }

    /// Takes whole frames off `input` until one is news. An error ends the connection.
    pub fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<News<'a>>, String> {
        while let Some((size, frame)) = split_frame(input) {
            if size > MAX_GREETING_BYTES && self.phase != Phase::Ready {
                return Err("the other side does not speak OpenWire".into());
            } else if size > MAX_FRAME_BYTES {
                return Err(format!("a frame of {size} bytes is over the limit"));
            } else if frame.len() < size {
                break;
            }
            *input = &input[SIZE_BYTES + size..];
            let command = decode(frame, self.terms.version)
                .map_err(|cause| format!("cannot read an OpenWire frame: {cause}"))?;
            if let Some(news) = self.hear(command, out)? {
                return Ok(Some(news));
            }
        }
        Ok(None)
    }

    /// The answer comes under the same ticket. An error is why the message can never be sent.
    pub fn send(
        &self,
        ticket: u16,
        to: Address<&str>,
        message: &Message<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let mut wire = WireMessage::from_neutral(message, to, Spelling::Standard);
        wire.head.header = request(ticket.into());
        wire.head.producer = Some(self.producer());
        // Without this, ActiveMQ answers a repeat by dead-lettering the copy that it already has.
        wire.fields.received_by_bridge = true;
        let start = out.len();
        encode(&wire, self.terms.version, out);
        let size = (out.len() - start) as u64;
        if let Some(limit) = self.terms.max_frame_bytes.filter(|limit| size > *limit) {
            out.truncate(start);
            return Err(format!(
                "it takes {size} bytes, and the other broker's limit is {limit}"
            ));
        }
        Ok(())
    }

    /// A refusal ends the connection.
    pub fn subscribe(&mut self, subscription: &Subscription<'_>, out: &mut Vec<u8>) {
        self.consumers += 1;
        let info = ConsumerInfo {
            header: request(SETUP_ID),
            consumer: ConsumerId {
                connection: self.settings.connection_id.as_str().into(),
                session: SESSION,
                value: self.consumers,
            },
            destination: Some(subscription.from.into()),
            prefetch: subscription.prefetch,
            dispatch_async: true,
            selector: subscription.selector.map(Into::into),
            subscription_name: subscription.durable_name.map(Into::into),
            ..ConsumerInfo::default()
        };
        encode(&info, self.terms.version, out);
    }

    pub fn acknowledge(&self, dispatch: MessageDispatch<'_>, kind: AckKind, out: &mut Vec<u8>) {
        let Some(message) = dispatch.message else {
            return;
        };
        let ack = MessageAck {
            destination: dispatch.destination,
            consumer: dispatch.consumer,
            kind,
            first: Some(message.fields.id.clone()),
            last: message.fields.id,
            count: 1,
            ..MessageAck::default()
        };
        encode(&ack, self.terms.version, out);
    }

    pub fn keep_alive(&self) -> KeepAlive {
        let silence = (self.terms.max_inactivity).filter(|_| self.phase != Phase::Greeting);
        KeepAlive {
            send_after: silence.map(|silence| silence / 3),
            beat: BEAT,
            drop_after: silence,
        }
    }

    fn hear<'a>(
        &mut self,
        command: Command<'a>,
        out: &mut Vec<u8>,
    ) -> Result<Option<News<'a>>, String> {
        match (command, self.phase) {
            (Command::WireFormatInfo(info), Phase::Greeting) => self.agree(&info)?,
            (Command::BrokerInfo(info), Phase::Introduction) => self.log_in(&info, out)?,
            (Command::Response(answer), Phase::LoggingIn) if answer.correlation == LOGIN_ID => {
                self.open_session(out);
                return Ok(Some(News::Ready));
            }
            (Command::Response(answer), Phase::Ready) => {
                let (ticket, refusal) = (answer.correlation.try_into().ok(), None);
                return Ok(ticket.map(|ticket| News::Answer { ticket, refusal }));
            }
            (Command::ExceptionResponse(answer), _) => {
                let refusal = answer.exception.unwrap_or_default();
                let ticket = (answer.correlation.try_into()).map_err(|_| refusal.to_string())?;
                let refusal = Some(refusal);
                return Ok(Some(News::Answer { ticket, refusal }));
            }
            (Command::MessageDispatch(dispatch), Phase::Ready) => {
                return Ok(Some(News::Dispatch(dispatch)));
            }
            (Command::ConnectionError(error), _) => {
                return Err(error.exception.unwrap_or_default().to_string());
            }
            (Command::ConsumerControl(control), _) if control.close => {
                return Err("the other broker has closed the link's consumer".into());
            }
            (Command::ShutdownInfo(_), _) => return Err("the other broker is stopping".into()),
            (Command::KeepAliveInfo(info), _) if info.header.response_required => out.extend(BEAT),
            _ => {}
        }
        Ok(None)
    }

    fn agree(&mut self, info: &WireFormatInfo<'_>) -> Result<(), String> {
        let offer = Offer::read(info).map_err(|cause| format!("the greeting holds {cause}"))?;
        if offer.version < Version::OLDEST {
            return Err(format!("OpenWire version {} is too old", offer.version.0));
        }
        self.terms = Offer {
            version: offer.version.min(Version::NEWEST),
            max_inactivity: offer.max_inactivity.map(|it| it.min(MAX_INACTIVITY)),
            ..offer
        };
        self.phase = Phase::Introduction;
        Ok(())
    }

    fn log_in(&mut self, broker: &BrokerInfo<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let (settings, provider) = (&self.settings, &self.terms.provider_name);
        let name = broker.name.as_deref().unwrap_or_default();
        match &settings.member {
            Some(_) if provider != PROVIDER => {
                return Err(format!("the broker there is {provider:?}, not {PROVIDER}"));
            }
            Some(member) if member != name => {
                return Err(format!(
                    "the broker there is named {name:?}, not {member:?}"
                ));
            }
            _ => {}
        }
        let info = ConnectionInfo {
            header: request(LOGIN_ID),
            connection: ConnectionId {
                value: settings.connection_id.as_str().into(),
            },
            client_id: Some(settings.client_id.as_str().into()),
            user: settings.user.as_deref().map(Into::into),
            password: settings.password.as_deref().map(Into::into),
            ..ConnectionInfo::default()
        };
        encode(&info, self.terms.version, out);
        self.phase = Phase::LoggingIn;
        Ok(())
    }

    fn open_session(&mut self, out: &mut Vec<u8>) {
        let session = SessionInfo {
            header: request(SETUP_ID),
            session: SessionId {
                connection: self.settings.connection_id.as_str().into(),
                value: SESSION,
            },
        };
        encode(&session, self.terms.version, out);
        let producer = ProducerInfo {
            header: request(SETUP_ID),
            producer: self.producer(),
            ..ProducerInfo::default()
        };
        encode(&producer, self.terms.version, out);
        self.phase = Phase::Ready;
    }

    fn producer(&self) -> ProducerId<'_> {
        ProducerId {
            connection: self.settings.connection_id.as_str().into(),
            session: SESSION,
            value: 1,
        }
    }
}

fn request(id: i32) -> Header {
    Header {
        id,
        response_required: true,
    }
}

impl std::fmt::Display for Exception<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} ({})", self.message, self.class)
    }
}
