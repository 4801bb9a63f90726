//! `activemq.xml`: the broker, its connectors and its destinations.

use std::path::Path;

use restante::cli::{Explain, Failure};
use restante::config::{Route, SOURCE_NAME, parse_size};
use restante::message::Address;

use super::plan::{Fate, Plan};
use super::xml::{Account, Element};
use super::{policies, read_text, security};

/// These tune or manage ActiveMQ, or switch on what is always on here.
const NEEDLESS: &str = "schemaLocation id managementContext shutdownHooks loggingBrokerPlugin \
    dataDirectory useJmx useShutdownHook start schedulerSupport advisorySupport populateJMSXUserID \
    offlineDurableSubscriberTaskSchedule useVirtualTopics \
    memoryUsage tempUsage jobSchedulerUsage memoryLimit producerFlowControl optimizedDispatch useCache \
    cursorMemoryHighWaterMark maxPageSize maxBrowsePageSize expireMessagesPeriod enableAudit lazyDispatch \
    maxProducersToAudit maxAuditDepth reduceMemoryFootprint persistJMSRedelivered queuePrefetch topicPrefetch \
    durableTopicPrefetch pendingQueuePolicy pendingSubscriberPolicy pendingDurableSubscriberPolicy \
    pendingMessageLimitStrategy concurrentSend runtimeConfigurationPlugin";

const PLAIN_SCHEMES: [&str; 7] = ["tcp", "nio", "auto", "stomp", "amqp", "mqtt", "ws"];

pub fn convert(path: &Path, plan: &mut Plan) -> Result<(), Failure> {
    let text = read_text(path)?;
    let document = roxmltree::Document::parse(&text).explain(path.display())?;
    let folder = path.parent().unwrap_or(path);
    let mut account = Account::default();
    account.placeholders = security::read_properties(&folder.join("credentials.properties"))?
        .into_iter()
        .map(|(_, key, value)| (key, value))
        .collect();
    let root = Element {
        node: document.root_element(),
        account: &account,
    };
    let broker = root
        .all(&["broker"])
        .next()
        .ok_or_else(|| Failure::Failed(format!("{} has no <broker>", path.display())))?;
    for bean in root.children().filter(|child| {
        child
            .node
            .attribute("class")
            .is_some_and(|class| class.contains("PropertyPlaceholder"))
    }) {
        bean.settle(
            Fate::Needless,
            "placeholders are filled in from credentials.properties",
        );
    }
    convert_broker(broker, plan);
    policies::convert(broker, plan);
    security::convert(broker, folder, plan)?;
    root.report(
        path,
        |name| NEEDLESS.split(' ').any(|known| known == name),
        &mut plan.report,
    );
    Ok(())
}

fn convert_broker(broker: Element<'_>, plan: &mut Plan) {
    broker.settle(Fate::Carried, "");
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    plan.settings.extend(broker.take("brokerName").map(|name| {
        (
            "name".into(),
            name.replace(|it| !is_allowed(it), "-").into(),
        )
    }));
    if broker.flag("persistent") == Some(false) {
        plan.settings.insert("memory".into(), true.into());
    }
    for connector in broker.all(&["transportConnector"]) {
        connector.take("name");
        convert_connector(connector, plan);
    }
    for store in broker.all(&["kahaDB", "mKahaDB"]) {
        store.settle(
            Fate::Needless,
            "`restante-tools import-kahadb` brings its messages",
        );
    }
    // The outer element of this name is only the property that holds the inner one.
    for usage in broker
        .all(&["storeUsage"])
        .filter(|it| it.children().next().is_none())
    {
        let refuses = broker
            .all(&["systemUsage"])
            .any(|it| it.flag("sendFailIfNoSpace") == Some(true));
        let limit = usage
            .take("limit")
            .ok_or("it has no limit".into())
            .and_then(|text| parse_size(&text).map(|_| text));
        usage.carry(limit.map(|limit| {
            let overflow = if refuses { "reject_incoming" } else { "block" };
            plan.settings.insert(
                "store".into(),
                toml::toml! { max_bytes = limit overflow = overflow }.into(),
            );
        }));
    }
    for destination in broker
        .children()
        .filter(|child| child.name() == "destinations")
        .flat_map(Element::children)
    {
        destination.take("name");
        for address in destination.destinations() {
            plan.create(&address);
            destination.settle(Fate::Carried, "");
        }
    }
    let virtuals =
        Vec::from_iter(broker.all(&["compositeQueue", "compositeTopic", "virtualTopic"]));
    let sources = Vec::from_iter(virtuals.iter().filter_map(|it| routed_source(*it)));
    for element in &virtuals {
        match element.name() {
            "virtualTopic" => convert_virtual_topic(*element, plan),
            _ => element.carry(convert_composite(*element, &sources, plan)),
        }
    }
    let has_built_in = virtuals
        .iter()
        .any(|it| it.name() == "virtualTopic" && routed_source(*it).is_none());
    for interceptor in broker
        .all(&["virtualDestinationInterceptor"])
        .filter(|_| !has_built_in)
    {
        interceptor.settle(Fate::Carried, "the built-in VirtualTopic.> stays on");
    }
}

/// What a virtual destination takes its messages from, unless it is the virtual topic that is built
/// in.
fn routed_source(element: Element<'_>) -> Option<Address> {
    let name = element.take("name").unwrap_or_else(|| ">".into());
    let is_built_in = name.starts_with("VirtualTopic.")
        && element
            .take("prefix")
            .is_none_or(|prefix| prefix == "Consumer.*.")
        && element
            .take("postfix")
            .is_none_or(|postfix| postfix.is_empty());
    match element.name() {
        "compositeQueue" => Some(Address::queue(name)),
        "virtualTopic" if is_built_in => None,
        _ => Some(Address::topic(name)),
    }
}

fn convert_connector(connector: Element<'_>, plan: &mut Plan) {
    let uri = connector.take("uri").unwrap_or_default();
    let (schemes, rest) = uri.split_once("://").unwrap_or_default();
    let (authority, options) = rest.split_once('?').unwrap_or((rest, ""));
    if schemes.contains("ssl") || schemes == "wss" {
        return connector.settle(
            Fate::Unsupported,
            "export the key as PEM, name it in [tls], and add an ssl:// address to listen",
        );
    }
    if !schemes
        .split('+')
        .all(|scheme| PLAIN_SCHEMES.contains(&scheme))
    {
        return connector.settle(
            Fate::Unsupported,
            "its transport is not served, or its uri has an unknown placeholder",
        );
    }
    plan.listen_on(authority.trim_end_matches('/'));
    connector.settle(
        Fate::Carried,
        if options.is_empty() {
            ""
        } else {
            "without its options: see [limits]"
        },
    );
}

fn convert_composite(
    composite: Element<'_>,
    sources: &[Address],
    plan: &mut Plan,
) -> Result<(), String> {
    let from = composite
        .take("name")
        .and(routed_source(composite))
        .ok_or("it has no name")?;
    let targets = Vec::from_iter(composite.all(&["queue", "topic", "filteredDestination"]));
    let lists_itself = targets
        .iter()
        .any(|target| target.destinations().contains(&from));
    let forward_only = composite.flag("forwardOnly").unwrap_or(true) && !lists_itself;
    for target in targets {
        let selector = target.take("selector");
        if selector.is_none() && target.node.has_attribute("selector") {
            return Err("a selector has an unknown placeholder".into());
        }
        for to in target.destinations() {
            let goes_on = sources
                .iter()
                .any(|source| source.borrowed().covers(to.borrowed()));
            let route = Route {
                from: from.clone(),
                to,
                selector: selector.clone(),
                forward_only,
            };
            match plan.route(&route) {
                Ok(()) if goes_on => target.settle(
                    Fate::Unsupported,
                    "it gets its copy, but a copy is not routed again: \
                     add routes to the final targets",
                ),
                Ok(()) if forward_only && selector.is_some() => {
                    target.settle(Fate::Carried, "what no route takes stays in the source")
                }
                outcome => target.carry(outcome),
            }
        }
    }
    Ok(())
}

fn convert_virtual_topic(topic: Element<'_>, plan: &mut Plan) {
    topic.take_if("selectorAware", "false");
    let Some(from) = routed_source(topic) else {
        return topic.settle(Fate::Carried, "it is built in");
    };
    let prefix = topic.take("prefix").unwrap_or_else(|| "Consumer.*.".into());
    let to = Address::queue(format!(
        "{prefix}{SOURCE_NAME}{}",
        topic.take("postfix").unwrap_or_default()
    ));
    match plan.route(&Route {
        from,
        to,
        selector: None,
        forward_only: false,
    }) {
        Ok(()) => topic.settle(
            Fate::Carried,
            "as a route, which feeds only queues that exist: a consumer with a wildcard makes none",
        ),
        Err(cause) => topic.settle(Fate::Unsupported, &cause),
    }
}
