//! The routes as operators see and change them.

use serde::Serialize;

use super::{Access, Denial, Operator, Report, Slice};
use crate::broker::limits::{check_count, check_name};
use crate::broker::publish::routes::key_of;
use crate::broker::{Broker, RefusalKind};
use crate::config::{Route, SOURCE_NAME};
use crate::message::Address;
use crate::store::catalog::Namespace;
use crate::store::{Need, Room};

#[derive(Serialize)]
pub struct RouteReport {
    pub from: String,
    pub to: String,
    pub selector: Option<String>,
    pub forward_only: bool,
    /// It is from the config file, and can be changed only there.
    pub configured: bool,
    pub copies: u64,
}

impl Report for RouteReport {
    type Progress = ();

    fn next_id(broker: &Broker, from: u64) -> Option<u64> {
        (from < broker.core.routes.all().len() as u64).then_some(from)
    }

    fn describe(broker: &Broker, operator: &Operator, id: u64) -> Option<Self> {
        let active = broker.core.routes.all().get(id as usize)?;
        let Route {
            from,
            to,
            selector,
            forward_only,
        } = active.route.clone();
        (operator.sees(from.borrowed()) || operator.sees(reach_of(&to).borrowed())).then(|| Self {
            from: from.to_string(),
            to: to.to_string(),
            selector,
            forward_only,
            configured: active.is_configured,
            copies: active.copies,
        })
    }
}

impl Slice<'_> {
    /// Returns the id of its report.
    pub fn create_route(&mut self, operator: &Operator, route: Route) -> Result<u64, Denial> {
        route
            .check()
            .map_err(|cause| RefusalKind::Invalid.because(cause))?;
        for end in [&route.from, &route.to] {
            check_name(
                &end.name,
                "destination's name",
                RefusalKind::InvalidDestination,
            )?;
        }
        if self.find_route(operator, &route.from, &route.to)?.is_some() {
            return Err(Denial::Conflict(format!(
                "a route from {} to {} exists already",
                route.from, route.to
            )));
        }
        let core = &mut self.broker.core;
        let (id, key) = (core.routes.all().len(), key_of(&route.from, &route.to));
        check_count(id - core.config.routes.len(), Route::MAX, "routes")?;
        let json = serde_json::to_vec(&route).expect("a route has no map");
        core.make_room(Room::for_entry(key.len() + json.len()), Need::NewData)?;
        core.store
            .set_attribute(Namespace::Routes, &key, Some(&json));
        core.routes.add(route, false);
        Ok(id as u64)
    }

    pub fn delete_route(
        &mut self,
        operator: &Operator,
        from: &Address,
        to: &Address,
    ) -> Result<(), Denial> {
        let is_configured = self.find_route(operator, from, to)?;
        let (core, key) = (&mut self.broker.core, key_of(from, to));
        if core.store.attribute(Namespace::Routes, &key).is_none() {
            return Err(match is_configured {
                Some(_) => Denial::Conflict(
                    "this route is in the config file: remove it there, and reload".into(),
                ),
                None => Denial::Missing(format!("there is no route from {from} to {to}")),
            });
        }
        core.store.set_attribute(Namespace::Routes, &key, None);
        core.routes.configure(&core.config, &core.store);
        Ok(())
    }

    /// Whether the route is from the config file, if it exists. It takes the admin right on both
    /// ends.
    fn find_route(
        &self,
        operator: &Operator,
        from: &Address,
        to: &Address,
    ) -> Result<Option<bool>, Denial> {
        operator.require(Access::Admin, from.borrowed())?;
        operator.require(Access::Admin, reach_of(to).borrowed())?;
        let mut routes = self.broker.core.routes.all().iter();
        Ok(routes
            .find(|it| (&it.route.from, &it.route.to) == (from, to))
            .map(|it| it.is_configured))
    }
}

/// A pattern for all that a route's target can stand for.
fn reach_of(to: &Address) -> Address {
    let Some((before, _)) = to.name.split_once(SOURCE_NAME) else {
        return to.clone();
    };
    let whole_words = before.rfind('.').map_or("", |dot| &before[..=dot]);
    Address {
        kind: to.kind,
        name: format!("{whole_words}>"),
    }
}
