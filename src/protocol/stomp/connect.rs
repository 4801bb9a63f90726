//! CONNECT: the login, the version and the heart-beats.

use std::time::Duration;

use super::frame::{Frame, FrameWriter, Version};
use super::headers::invalid;
use super::{Request, SessionState};
use crate::broker::{Completion, Login, Refusal};
use crate::config::parse_client_id_policy;
use crate::protocol::{Context, KeepAlive, Output};

/// Client libraries choose their dialect by the start of this.
const SERVER: &str = concat!(
    "ActiveMQ/5.17.2 (compatible; Restante/",
    env!("CARGO_PKG_VERSION"),
    ")"
);
const MIN_HEART_BEAT_MILLIS: u32 = 100;
/// A client may be late by half its interval, and by this much more.
const HEART_BEAT_GRACE: Duration = Duration::from_millis(500);

/// What holds once the broker accepts the login.
pub struct Agreement {
    version: Version,
    heart_beats: HeartBeats,
    session: String,
}

/// Milliseconds between beats; 0 for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct HeartBeats {
    from_client: u32,
    to_client: u32,
}

/// Starts the ids of a connection's messages and temporary destinations, also across restarts.
pub fn unique_name() -> String {
    format!("ID:stomp-{:016x}", crate::random::number())
}

impl SessionState {
    pub(super) fn connect(
        &mut self,
        frame: &Frame<'_>,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        if self.logged_in {
            return Err(invalid("this connection has sent CONNECT before"));
        }
        let client_id = frame.header("client-id").filter(|id| !id.is_empty());
        let agreement = Agreement {
            version: highest_common_version(frame.header("accept-version").unwrap_or("1.0"))?,
            heart_beats: HeartBeats::parse(frame.header("heart-beat").unwrap_or("0,0"))?,
            session: client_id.unwrap_or(self.producer.name()).to_owned(),
        };
        let login = Login {
            protocol: "stomp",
            peer: Some(context.peer),
            client_id: client_id.map(str::to_owned),
            user: frame.header("login").map(str::to_owned),
            password: frame.header("passcode").map(str::to_owned),
            unrestricted_client_id: frame.setting("client-id-policy", parse_client_id_policy)?,
            ..Login::default()
        };
        match context.client.connect(login)? {
            Completion::Done => self.welcome(agreement, context.output),
            Completion::Pending | Completion::Deferred(_) => {
                self.wait_for(Request::Login(agreement), frame.header("receipt"))
            }
        }
        Ok(())
    }

    pub(super) fn welcome(&mut self, agreement: Agreement, output: &mut Output) {
        // In every version, CONNECTED has no escapes.
        FrameWriter::new(&mut output.bytes, Version::V1_0, "CONNECTED")
            .header("version", agreement.version.name())
            .header("server", SERVER)
            .header("session", &agreement.session)
            .number("heart-beat", agreement.heart_beats.to_client)
            .append(",")
            .append_number(agreement.heart_beats.from_client)
            .finish(b"");
        self.version = agreement.version;
        self.keep_alive = agreement.heart_beats.keep_alive();
        self.logged_in = true;
    }
}

fn highest_common_version(accepted: &str) -> Result<Version, Refusal> {
    let is_accepted = |version: &Version| {
        let mut names = accepted.split(',');
        names.any(|name| name.trim_ascii() == version.name())
    };
    Version::ALL.into_iter().rfind(is_accepted).ok_or_else(|| {
        invalid(format!(
            "this broker speaks STOMP 1.0, 1.1 and 1.2, not {accepted:?}"
        ))
    })
}

impl HeartBeats {
    fn parse(header: &str) -> Result<Self, Refusal> {
        let interval = |text: &str| match text.trim_ascii().parse::<u64>().ok()? {
            0 => Some(0),
            millis => Some(millis.clamp(MIN_HEART_BEAT_MILLIS.into(), u32::MAX.into()) as u32),
        };
        let heart_beats = header.split_once(',').and_then(|(from_client, to_client)| {
            Some(Self {
                from_client: interval(from_client)?,
                to_client: interval(to_client)?,
            })
        });
        heart_beats.ok_or_else(|| {
            invalid(format!(
                "heart-beat is two numbers of milliseconds and a comma, not {header:?}"
            ))
        })
    }

    /// Our own beats leave early, because some clients allow no margin.
    fn keep_alive(self) -> KeepAlive {
        let interval = |millis: u32| (millis > 0).then(|| Duration::from_millis(millis.into()));
        KeepAlive {
            send_after: interval(self.to_client).map(|interval| interval / 2),
            beat: b"\n",
            drop_after: interval(self.from_client)
                .map(|interval| interval * 3 / 2 + HEART_BEAT_GRACE),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_common_version_wins() {
        assert_eq!(highest_common_version("1.1, 1.0,2.0"), Ok(Version::V1_1));
        assert_eq!(highest_common_version("1.2,1.1"), Ok(Version::V1_2));
        assert!(highest_common_version("2.0").is_err());
    }

    #[test]
    fn heart_beats_leave_early_and_may_arrive_late() {
        let timers = |header| {
            let keep_alive = HeartBeats::parse(header).unwrap().keep_alive();
            [keep_alive.drop_after, keep_alive.send_after]
                .map(|timer| timer.map(|duration| duration.as_millis()))
        };
        assert_eq!(timers("0,0"), [None, None]);
        assert_eq!(timers("10000, 4000"), [Some(15_500), Some(2000)]);
        assert_eq!(timers("1,1"), [Some(650), Some(50)]);
        assert_eq!(timers("0,9223372036854775807"), [None, Some(2_147_483_647)]);
        for wrong in ["", "1", "1,2,3", "-1,0", "a,b"] {
            assert!(HeartBeats::parse(wrong).is_err(), "{wrong}");
        }
    }
}
