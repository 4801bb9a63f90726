//! A request as its handler sees it: who asks, the parameters and the JSON body.

use std::fmt::Display;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Request, Response, Shared, Status, guard};
use crate::broker::operator::Operator;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

pub struct Call<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub operator: Operator,
    pub(super) shared: &'a Shared,
    /// The token of the session that it is made in.
    pub token: Option<&'a str>,
    parameters: Vec<(String, String)>,
    body: &'a [u8],
}

pub fn invalid(cause: impl Display) -> Response {
    Response::error(Status::BAD_REQUEST, &cause.to_string())
}

/// The `next` of a page, which [`Call::next`] reads back.
pub fn next_text(place: &impl Serialize) -> String {
    URL_SAFE_NO_PAD.encode(postcard::to_stdvec(place).unwrap_or_default())
}

impl<'call> Call<'call> {
    pub(super) fn new(request: &Request<'call>, operator: Operator, shared: &'call Shared) -> Self {
        Self {
            method: request.method,
            path: request.path,
            operator,
            shared,
            token: guard::token(request),
            parameters: form_urlencoded::parse(request.query.as_bytes())
                .into_owned()
                .collect(),
            body: request.body,
        }
    }

    /// A misspelt filter must not pass for no filter.
    pub fn check_parameters<'a>(
        &self,
        known: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<(), Response> {
        for (index, (name, _)) in self.parameters.iter().enumerate() {
            if !known.clone().any(|known| known == name) {
                let known = known.collect::<Vec<_>>();
                return Err(invalid(format!(
                    "unknown parameter {name:?}; this path takes {known:?}"
                )));
            }
            if self.parameters[..index]
                .iter()
                .any(|(earlier, _)| earlier == name)
            {
                return Err(invalid(format!("the parameter {name} is given twice")));
            }
        }
        Ok(())
    }

    /// An empty parameter counts as absent, as an empty field of a form does.
    pub fn text(&self, name: &str) -> Option<&str> {
        let found = self.parameters.iter().find(|(key, _)| key == name);
        found
            .map(|(_, value)| value.as_str())
            .filter(|value| !value.is_empty())
    }

    pub fn required(&self, name: &str) -> Result<&str, Response> {
        self.text(name)
            .ok_or_else(|| invalid(format!("the parameter {name} is missing")))
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Response> {
        let parsed = self.text(name).map(str::parse).transpose();
        parsed.map_err(|cause| invalid(format!("the parameter {name}: {cause}")))
    }

    /// The first word of the path after the API's own prefix, such as `durable`.
    pub fn subject(&self) -> &str {
        self.path.split('/').nth(3).unwrap_or_default()
    }

    /// The parameters and the body, for the audit trail. What is in messages stays out.
    pub fn describe(&self) -> String {
        let has_messages = self.path.ends_with("/messages") || self.path.ends_with("/import");
        let body = (!has_messages)
            .then(|| self.body::<serde_json::Map<_, _>>().ok())
            .flatten()
            .into_iter()
            .flatten();
        let fields = body
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| {
                format!(
                    "{key}={}",
                    value.as_str().map_or_else(|| value.to_string(), Into::into)
                )
            });
        self.parameters
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .chain(fields)
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn is_dry_run(&self) -> Result<bool, Response> {
        Ok(self.parsed("dry_run")?.unwrap_or(false))
    }

    /// A field that a route does not know must not pass for a narrower request than it is.
    pub fn check_no_body(&self) -> Result<(), Response> {
        let fields: serde_json::Map<_, _> = self.body()?;
        fields.keys().next().map_or(Ok(()), |field| {
            Err(invalid(format!(
                "unknown field {field:?}; this request takes none"
            )))
        })
    }

    pub fn limit(&self) -> Result<usize, Response> {
        match self.parsed("limit")?.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=MAX_LIMIT => Ok(limit),
            _ => Err(invalid(format!("the limit is from 1 to {MAX_LIMIT}"))),
        }
    }

    pub fn next<T: DeserializeOwned>(&self) -> Result<Option<T>, Response> {
        let decode = |text| postcard::from_bytes(&URL_SAFE_NO_PAD.decode(text).ok()?).ok();
        let place = |text| {
            decode(text).ok_or_else(|| invalid("next has to be as the previous page gave it"))
        };
        self.text("next").map(place).transpose()
    }

    /// No body counts as an empty object.
    pub fn body<T: DeserializeOwned>(&self) -> Result<T, Response> {
        let json = self
            .body
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(self.body);
        serde_json::from_slice(if json.trim_ascii().is_empty() {
            b"{}"
        } else {
            json
        })
        .map_err(|cause| invalid(format!("the request's JSON: {cause}")))
    }
}
