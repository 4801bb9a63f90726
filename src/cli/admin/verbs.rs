//! The shell's commands, in one table that also gives `help` and completion.

use std::fmt;

use serde_json::{Value, json};

use super::actions::{self, Kind::Queue, Kind::Topic};
use super::api::Api;
use super::words::Words;
use super::{backlogs, ems, maintenance, show, top};
use crate::cli::Failure;
use crate::cli::terminal::Escaped;

pub struct Answer {
    pub json: Value,
    /// Safe for a terminal.
    pub text: String,
}

impl Answer {
    /// The command has printed all that it has to say.
    pub fn nothing() -> Self {
        Self {
            json: Value::Null,
            text: String::new(),
        }
    }

    pub fn line(json: Value, text: impl fmt::Display) -> Self {
        Self {
            json,
            text: format!("{}\n", Escaped::line(&text.to_string())),
        }
    }
}

pub type Outcome = Result<Answer, Failure>;

pub struct Verb {
    pub keywords: &'static str,
    operands: &'static str,
    pub run: fn(&mut Api, &mut Words<'_>) -> Outcome,
}

const fn verb(
    keywords: &'static str,
    operands: &'static str,
    run: fn(&mut Api, &mut Words<'_>) -> Outcome,
) -> Verb {
    Verb {
        keywords,
        operands,
        run,
    }
}

/// Where one command's keywords start another's, the longer comes first.
#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb("show server", "", show::server),
    verb("show store", "", show::store),
    verb("show topics", "[PATTERN]", |api, words| show::destinations(api, words, Topic)),
    verb("show queues", "[PATTERN]", |api, words| show::destinations(api, words, Queue)),
    verb("show durables", "[PATTERN]", show::durables),
    verb("show topic", "NAME", |api, words| show::destination(api, words, Topic)),
    verb("show queue", "NAME", |api, words| show::destination(api, words, Queue)),
    verb("show durable", "[CLIENTID:]NAME", show::durable),
    verb("show consumers", "", show::consumers),
    verb("show connections", "", show::connections),
    verb("show links", "", show::links),
    verb("show transactions", "", show::transactions),
    verb("show set-asides", "", show::set_asides),
    verb("show routes", "", show::routes),
    verb("show bridges", "", show::routes),
    verb("show policies", "", show::policies),
    verb("show audit", "[TEXT] [limit=N]", show::audit),
    verb("top", "[count=N]", top::top),
    verb("browse set-aside", "ID [selector=\"...\",limit=N]", show::browse_set_aside),
    verb("browse topic", "NAME [selector=\"...\",limit=N]", |api, words| show::browse_destination(api, words, Topic)),
    verb("browse queue", "NAME [selector=\"...\",limit=N]", |api, words| show::browse_destination(api, words, Queue)),
    verb("browse durable", "[CLIENTID:]NAME [selector=\"...\",limit=N]", show::browse_durable),
    verb("trace", "MESSAGE-ID", show::trace),
    verb("create topic", "NAME [prop=value,...]", |api, words| actions::create(api, words, Topic)),
    verb("create queue", "NAME [prop=value,...]", |api, words| actions::create(api, words, Queue)),
    verb("create durable", "TOPIC NAME [clientid=ID,nolocal,selector=\"...\",retroactive,unrestricted,everymember,shared,global]", actions::create_durable),
    verb("delete topic", "NAME", |api, words| actions::delete(api, words, Topic)),
    verb("delete queue", "NAME", |api, words| actions::delete(api, words, Queue)),
    verb("delete durable", "[CLIENTID:]NAME [CLIENTID]", actions::delete_durable),
    verb("delete connection", "ID", actions::close_connection),
    verb("purge topic", "NAME", |api, words| actions::purge(api, words, Topic)),
    verb("purge queue", "NAME", |api, words| actions::purge(api, words, Queue)),
    verb("purge durable", "[CLIENTID:]NAME", actions::purge_durable),
    verb("setprop topic", "NAME prop=value,...", |api, words| actions::set_properties(api, words, Topic, true)),
    verb("setprop queue", "NAME prop=value,...", |api, words| actions::set_properties(api, words, Queue, true)),
    verb("addprop topic", "NAME prop=value,...", |api, words| actions::set_properties(api, words, Topic, false)),
    verb("addprop queue", "NAME prop=value,...", |api, words| actions::set_properties(api, words, Queue, false)),
    verb("removeprop topic", "NAME prop,...", |api, words| actions::remove_properties(api, words, Topic)),
    verb("removeprop queue", "NAME prop,...", |api, words| actions::remove_properties(api, words, Queue)),
    verb("send topic", "NAME TEXT [property=value,...]", |api, words| actions::send(api, words, Topic)),
    verb("send queue", "NAME TEXT [property=value,...]", |api, words| actions::send(api, words, Queue)),
    verb("pause durable", "[CLIENTID:]NAME", |api, words| actions::switch(api, words, "pause")),
    verb("resume durable", "[CLIENTID:]NAME", |api, words| actions::switch(api, words, "resume")),
    verb("rewind durable", "[CLIENTID:]NAME 2026-01-31T12:00:00Z|10min", actions::rewind),
    verb("replay", "[queue=NAME,selector=\"...\"]", actions::replay),
    verb("change durable", "[CLIENTID:]NAME selector=\"...\",owner=USER", backlogs::change_durable),
    verb("delete messages", "KIND NAME ref=\"REF ...\"|selector=\"...\"|all", |api, words| backlogs::transfer(api, words, "delete", "Deleted")),
    verb("move messages", "KIND NAME ref=\"REF ...\"|selector=\"...\"|all,queue=NAME|durable=NAME", |api, words| backlogs::transfer(api, words, "move", "Moved")),
    verb("copy messages", "KIND NAME ref=\"REF ...\"|selector=\"...\"|all,queue=NAME|durable=NAME", |api, words| backlogs::transfer(api, words, "copy", "Copied")),
    verb("export", "KIND NAME [selector=\"...\"]", backlogs::export),
    verb("import", "queue|durable NAME FILE", backlogs::import),
    verb("restore set-aside", "ID", backlogs::restore),
    verb("delete set-aside", "ID", backlogs::delete_set_aside),
    verb("create route", "source=topic:NAME target=queue:NAME [selector=\"...\",forwardonly]", maintenance::create_route),
    verb("delete route", "source=topic:NAME target=queue:NAME", maintenance::delete_route),
    verb("create bridge", "source=topic:NAME target=queue:NAME [selector=\"...\"]", maintenance::create_route),
    verb("delete bridge", "source=topic:NAME target=queue:NAME", maintenance::delete_route),
    verb("purge all topics", "[PATTERN]", |api, words| actions::remove_all(api, words, Topic, false)),
    verb("purge all queues", "[PATTERN]", |api, words| actions::remove_all(api, words, Queue, false)),
    verb("delete all topics", "[PATTERN]", |api, words| actions::remove_all(api, words, Topic, true)),
    verb("delete all queues", "[PATTERN]", |api, words| actions::remove_all(api, words, Queue, true)),
    verb("delete all durables", "[PATTERN]", actions::delete_all_durables),
    verb("reload", "", maintenance::reload),
    verb("open links", "", maintenance::open_links),
    verb("acknowledge damage", "", maintenance::acknowledge_damage),
    verb("connect", "[URL [USER [PASSWORD]]]", ems::connect),
    verb("commit transaction", "XID", |api, words| actions::decide(api, words, "commit")),
    verb("rollback transaction", "XID", |api, words| actions::decide(api, words, "rollback")),
    // EMS scripts end with it. Here every command is durable by the time that it answers.
    verb("commit", "", |_, words| words.end().map(|()| Answer { json: json!({}), text: String::new() })),
    verb("help", "[WORD]", help),
];

const NO_JNDI: &str = "there is no JNDI server: clients name the broker and its destinations in their own jndi.properties";

/// EMS scripts say these. They change nothing, so `help` and completion leave them out.
#[rustfmt::skip]
const NOTED: &[Verb] = &[
    verb("echo", "", |_, _| ems::note("commands are never echoed")),
    verb("autocommit", "", |_, _| ems::note("every command is durable when it answers")),
    verb("disconnect", "", |_, _| ems::note("there is no lasting connection")),
    verb("y", "", |_, _| ems::note("a script is never asked to confirm")),
    verb("yes", "", |_, _| ems::note("a script is never asked to confirm")),
    verb("create factory", "", |_, _| ems::note(NO_JNDI)),
    verb("setprop factory", "", |_, _| ems::note(NO_JNDI)),
    verb("addprop factory", "", |_, _| ems::note(NO_JNDI)),
    verb("delete factory", "", |_, _| ems::note(NO_JNDI)),
    verb("create jndiname", "", |_, _| ems::note(NO_JNDI)),
    verb("delete jndiname", "", |_, _| ems::note(NO_JNDI)),
    verb("create user", "NAME", |_, words| ems::create_principal(words, "user")),
    verb("create group", "NAME", |_, words| ems::create_principal(words, "group")),
    verb("add member", "GROUP USER,...", ems::add_member),
    verb("grant topic", "NAME USER PERMISSION,...", |_, words| ems::grant(words, "topic")),
    verb("grant queue", "NAME USER PERMISSION,...", |_, words| ems::grant(words, "queue")),
    verb("grant admin", "USER PERMISSION,...", ems::grant_admin),
    verb("revoke", "", |_, _| ems::in_config("take the right from the [[user]] or [[group]] table")),
    verb("delete user", "NAME", |_, _| ems::in_config("remove its [[user]] table")),
    verb("delete group", "NAME", |_, _| ems::in_config("remove its [[group]] table")),
    verb("set server", "", |_, _| ems::note("nothing was changed, since the broker's settings are in the config file")),
    verb("set password", "", |_, _| ems::in_config("replace the user's password_hash with one from `restante hash-password`")),
];

impl Verb {
    /// The command that the line starts with, and the words after its keywords.
    pub fn find(line: Words<'_>) -> Result<(&'static Self, Words<'_>), Failure> {
        let found = VERBS.iter().chain(NOTED).find_map(|verb| {
            let mut words = line;
            let mut is_next = |keyword: &str| {
                words
                    .optional()
                    .is_ok_and(|word| word.is_some_and(|word| word.eq_ignore_ascii_case(keyword)))
            };
            verb.keywords
                .split(' ')
                .all(&mut is_next)
                .then_some((verb, words))
        });
        found.ok_or_else(|| {
            let first = { line }.optional().ok().flatten().unwrap_or_default();
            let nouns = VERBS
                .iter()
                .filter_map(|verb| verb.keywords.split_once(' '));
            let nouns: Vec<_> = nouns
                .filter(|(action, _)| action.eq_ignore_ascii_case(&first))
                .map(|(_, noun)| noun)
                .collect();
            Failure::Usage(match &nouns[..] {
                [] => format!("there is no command {first:?}; `help` lists them"),
                nouns => format!("after {first:?} comes one of: {}", nouns.join(", ")),
            })
        })
    }

    pub fn destroys(&self) -> bool {
        !self.operands.is_empty()
            && ["delete", "purge", "rollback"]
                .iter()
                .any(|action| self.keywords.starts_with(action))
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(format!("{} {}", self.keywords, self.operands).trim_end())
    }
}

/// With a word, only the commands whose keywords hold it.
fn help(_: &mut Api, words: &mut Words<'_>) -> Outcome {
    let word = words.optional()?.unwrap_or_default().to_lowercase();
    let usages: Vec<_> = VERBS
        .iter()
        .filter(|verb| verb.keywords.contains(&word))
        .map(Verb::to_string)
        .chain("exit".contains(&word).then(|| "exit".into()))
        .collect();
    if usages.is_empty() {
        return Err(Failure::Usage(format!("no command has the word {word:?}")));
    }
    let notes = "Properties: maxmsgs=1000, maxbytes=100KB, overflowPolicy=discardOld|rejectIncoming, expiration=30sec,\n\
        and every key of a [topic] table in the config file. Put a name that has spaces in double quotes.\n\
        KIND is topic, queue, durable or set-aside.";
    Ok(Answer {
        text: format!("{}\n\n{notes}\n", usages.join("\n")),
        json: usages.into(),
    })
}
