//! A link to another Restante broker. It only sends: the peer has a link of its own back.

use super::outbox::Answer;
use super::{Carrier, Port, Sealer, openwire_settings};
use crate::broker::{Delivery, ENVELOPES};
use crate::config::LinkSettings;
use crate::message::envelope::Place;
use crate::message::{Body, BodyKind, Message};
use crate::protocol::KeepAlive;
use crate::protocol::openwire::client::{Client, News, Settings};
use crate::protocol::openwire::codec::Exception;

/// How a peer says that something is wrong with the message itself.
const FINAL_REFUSALS: [&str; 2] = [
    "javax.jms.JMSException",
    "javax.jms.InvalidDestinationException",
];

pub struct Peer {
    client: Client,
    sealer: Sealer,
}

impl Peer {
    pub fn open(link: &LinkSettings, sealer: Sealer, out: &mut Vec<u8>) -> Self {
        let settings = Settings {
            member: Some(link.name.clone()),
            ..openwire_settings(link)
        };
        let client = Client::open(settings, out);
        Self { client, sealer }
    }
}

impl Carrier for Peer {
    fn receive(&mut self, input: &mut &[u8], port: &mut Port<'_, '_>) -> Result<(), String> {
        while let Some(news) = self.client.next(input, port.out())? {
            match news {
                News::Ready => port.open()?,
                News::Answer { ticket, refusal } => {
                    port.answer(ticket, refusal.map_or(Answer::Confirmed, judge))?;
                }
                News::Dispatch(_) => return Err("the peer sent a message unasked".into()),
            }
        }
        Ok(())
    }

    fn send(
        &mut self,
        ticket: u16,
        place: Place,
        delivery: &Delivery<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let wrapper = Message {
            persistent: true,
            body: Body::plain(BodyKind::Bytes, self.sealer.seal(place, delivery)),
            ..Message::default()
        };
        self.client.send(ticket, ENVELOPES, &wrapper, out)
    }

    fn keep_alive(&self) -> KeepAlive {
        self.client.keep_alive()
    }
}

fn judge(refusal: Exception<'_>) -> Answer {
    if FINAL_REFUSALS.contains(&&*refusal.class) {
        Answer::Unfit(refusal.message.into_owned())
    } else {
        Answer::Refused(refusal.message.into_owned())
    }
}
