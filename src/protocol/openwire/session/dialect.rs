//! What was agreed with a client, and the greetings, answers and exceptions worded for it.

use std::sync::LazyLock;
use std::time::Duration;

use super::{Answer, Request};
use crate::broker::{Refusal, RefusalKind};
use crate::message::java::values::Spelling;
use crate::protocol::KeepAlive;
use crate::protocol::openwire::codec::*;

/// A KeepAliveInfo that asks for no answer.
pub const BEAT: &[u8] = &[0, 0, 0, 6, 10, 0, 0, 0, 0, 0];

const MAX_INACTIVITY: Duration = Duration::from_secs(30);
/// Keeps a client from making the broker beat without pause.
const MIN_INACTIVITY: Duration = Duration::from_millis(60);

/// Part of the broker's id. XA takes brokers with equal ids for one, and names need not differ.
static INSTANCE: LazyLock<u64> = LazyLock::new(crate::random::number);

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub version: Version,
    pub spelling: Spelling,
    /// Where the client looks for JMS exception classes.
    jms_package: &'static str,
    max_inactivity: Option<Duration>,
}

impl Default for Dialect {
    fn default() -> Self {
        Self {
            version: Version::NEWEST,
            spelling: Spelling::Modified,
            jms_package: "javax.jms",
            max_inactivity: None,
        }
    }
}

impl Dialect {
    pub fn negotiate(info: &WireFormatInfo<'_>) -> Result<Self, String> {
        let offer = Offer::read(info).map_err(|error| format!("the greeting holds {error}"))?;
        let (Version(offered), Version(oldest)) = (offer.version, Version::OLDEST);
        if offered < oldest {
            return Err(format!(
                "OpenWire version {offered} is not supported; the oldest is {oldest}"
            ));
        }
        let mut dialect = Self {
            version: offer.version.min(Version::NEWEST),
            max_inactivity: offer.max_inactivity.map(|it| it.min(MAX_INACTIVITY)),
            ..Self::default()
        };
        // Only the Java client gives this name.
        if offer.provider_name == "ActiveMQ" {
            dialect.spelling = Spelling::Standard;
            // Later releases translate the old names themselves.
            if offer.provider_version.starts_with("6.0.") {
                dialect.jms_package = "jakarta.jms";
            }
        } else if offer.provider_name == "activemq-cpp" {
            dialect.spelling = Spelling::Raw;
        }
        Ok(dialect)
    }

    /// Only Java clients from 5.14 on say that they are.
    pub fn is_java(self) -> bool {
        self.spelling == Spelling::Standard
    }

    pub fn keep_alive(self) -> KeepAlive {
        let silence = self.max_inactivity.map(|agreed| agreed.max(MIN_INACTIVITY));
        KeepAlive {
            send_after: silence.map(|silence| silence / 3),
            beat: BEAT,
            drop_after: silence,
        }
    }

    pub fn greet(self, broker_name: &str, max_frame_bytes: usize, out: &mut Vec<u8>) {
        let offer = Offer {
            version: Version::NEWEST,
            max_inactivity: self.max_inactivity,
            max_frame_bytes: Some(max_frame_bytes as u64),
            provider_name: PROVIDER.into(),
            provider_version: env!("CARGO_PKG_VERSION").into(),
        };
        offer.write(out);
        let value = format!("ID:{broker_name}-{:x}", *INSTANCE).into();
        let info = BrokerInfo {
            broker: Some(BrokerId { value }),
            name: Some(broker_name.into()),
            // It turns off the Java client's `optimizeAcknowledge`, with which that client forgets
            // messages that a listener has failed, and then acknowledges ranges around them.
            fault_tolerant: true,
            ..BrokerInfo::default()
        };
        encode(&info, self.version, out);
    }

    pub fn answer(self, request: Request, answer: &Answer, out: &mut Vec<u8>) {
        let (header, correlation) = (Header::default(), request.header.id);
        match answer {
            Answer::Done | Answer::Pending | Answer::Deferred(_) => {
                encode(
                    &Response {
                        header,
                        correlation,
                    },
                    self.version,
                    out,
                );
            }
            &Answer::Vote(result) => {
                encode(
                    &IntegerResponse {
                        header,
                        correlation,
                        result,
                    },
                    self.version,
                    out,
                );
            }
            Answer::Prepared(xids) => {
                let transactions = xids.iter().map(|xid| XaTransactionId {
                    format: xid.format,
                    global: &xid.global,
                    branch: &xid.branch,
                });
                let transactions = transactions.collect();
                encode(
                    &DataArrayResponse {
                        header,
                        correlation,
                        transactions,
                    },
                    self.version,
                    out,
                );
            }
        }
    }

    /// Tells the caller that waits, or else the application's exception listener.
    pub fn refuse(self, request: Request, refusal: &Refusal, out: &mut Vec<u8>) {
        if !request.header.response_required {
            return self.report(refusal, out);
        }
        let exception = match request.is_xa {
            true => xa_exception(refusal),
            false => self.exception(refusal),
        };
        let response = ExceptionResponse {
            header: Header::default(),
            correlation: request.header.id,
            exception: Some(exception),
        };
        encode(&response, self.version, out);
    }

    /// Tells the application's exception listener.
    pub fn report(self, refusal: &Refusal, out: &mut Vec<u8>) {
        let error = ConnectionError {
            exception: Some(self.exception(refusal)),
            ..ConnectionError::default()
        };
        encode(&error, self.version, out);
    }

    fn exception(self, refusal: &Refusal) -> Exception<'_> {
        let jms = self.jms_package;
        let (package, class) = match refusal.kind {
            RefusalKind::InvalidClientId => (jms, "InvalidClientIDException"),
            RefusalKind::InvalidDestination => (jms, "InvalidDestinationException"),
            RefusalKind::InvalidSelector => (jms, "InvalidSelectorException"),
            // The client turns it into a JMSSecurityException, and stops trying to log in.
            RefusalKind::Security => ("java.lang", "SecurityException"),
            RefusalKind::NoRoom => (jms, "ResourceAllocationException"),
            RefusalKind::RolledBack | RefusalKind::UnknownTransaction => {
                (jms, "TransactionRolledBackException")
            }
            RefusalKind::IllegalState => (jms, "IllegalStateException"),
            RefusalKind::Invalid | RefusalKind::InUse => (jms, "JMSException"),
        };
        Exception {
            class: format!("{package}.{class}").into(),
            message: refusal.reason.as_str().into(),
        }
    }
}

fn xa_exception(refusal: &Refusal) -> Exception<'static> {
    const XA_RBROLLBACK: i32 = 100;
    const XAER_RMERR: i32 = -3;
    const XAER_NOTA: i32 = -4;
    const XAER_PROTO: i32 = -6;
    let code = match refusal.kind {
        RefusalKind::RolledBack => XA_RBROLLBACK,
        RefusalKind::UnknownTransaction => XAER_NOTA,
        RefusalKind::IllegalState => XAER_PROTO,
        _ => XAER_RMERR,
    };
    // The client reads the code from the end of the text, so the text must not overflow.
    Exception {
        class: "javax.transaction.xa.XAException".into(),
        message: format!(
            "{refusal:.4096} xaErrorCode:{code}",
            refusal = refusal.reason
        )
        .into(),
    }
}
