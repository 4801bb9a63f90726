//! The requests of a link to another broker.

use super::Client;
use crate::broker::{Link, LinkId, Login, Refusal, links};
use crate::message::{Address, Message};

impl Client<'_> {
    pub fn link(&self, link: LinkId) -> &Link {
        &self.broker.links()[link.0]
    }

    /// The other side is ready. Deliveries come from now on; those from topics come in log order,
    /// and only once they are durable.
    pub fn open_link(&mut self, link: LinkId, login: Login) -> Result<(), Refusal> {
        links::open(&mut self.broker.core, link, self.state.id, login)
    }

    pub fn count_sent(&mut self, link: LinkId) {
        self.broker.core.links.count_sent(link);
    }

    /// After a refusal the envelope has to be offered again, before any later one.
    pub fn take_from_backbone(&mut self, link: LinkId, envelope: &[u8]) -> Result<(), Refusal> {
        self.durably(|broker, _| links::take_from_backbone(&mut broker.core, link, envelope))
    }

    /// A repeat is known by its id and destination. After a refusal it has to be offered again.
    pub fn take_from_bridge(
        &mut self,
        link: LinkId,
        to: Address<&str>,
        message: &Message<'_>,
    ) -> Result<(), Refusal> {
        self.durably(|broker, _| links::take_from_bridge(&mut broker.core, link, to, message))
    }
}
