//! A link to another Restante broker. It only sends: the peer has a link of its own back.

use super::outbox::Answer;
use super::{EnvelopeEncoder, LinkContext, LinkProtocol, openwire_settings};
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
    encoder: EnvelopeEncoder,
}

impl Peer {
    pub fn open(link: &LinkSettings, encoder: EnvelopeEncoder, out: &mut Vec<u8>) -> Self {
        let settings = Settings {
            member: Some(link.name.clone()),
            ..openwire_settings(link)
        };
        let client = Client::open(settings, out);
        Self { client, encoder }
    }
}

impl LinkProtocol for Peer {
    fn receive(&mut self, input: &mut &[u8], link: &mut LinkContext<'_, '_>) -> Result<(), String> {
        while let Some(news) = self.client.next(input, link.out())? {
            match news {
                News::Ready => link.open()?,
                News::Answer { ticket, refusal } => {
                    link.answer(ticket, refusal.map_or(Answer::Confirmed, classify))?;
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
            body: Body::plain(BodyKind::Bytes, self.encoder.encode(place, delivery)),
            ..Message::default()
        };
        self.client.send(ticket, ENVELOPES, &wrapper, out)
    }

    fn keep_alive(&self) -> KeepAlive {
        self.client.keep_alive()
    }
}

fn classify(refusal: Exception<'_>) -> Answer {
    if FINAL_REFUSALS.contains(&&*refusal.class) {
        Answer::Unfit(refusal.message.into_owned())
    } else {
        Answer::Refused(refusal.message.into_owned())
    }
}
