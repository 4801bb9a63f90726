//! Keeps other web sites from using an operator's browser against the broker.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Request, Response, Status};
use crate::config::Config;

pub fn check(request: &Request<'_>, config: &Config) -> Result<(), Response> {
    for host in request.header_values("Host").map(String::from_utf8_lossy) {
        if !is_expected(without_port(&host), config) {
            let cause =
                format!("the host name {host:?} is not expected here: add it to http_hosts");
            return Err(Response::error(Status::MISDIRECTED_REQUEST, &cause));
        }
    }
    if request.method != "GET" && is_cross_site(request) {
        return Err(Response::error(
            Status::FORBIDDEN,
            "another site's page may change nothing here",
        ));
    }
    // A browser sends this type to another site only with consent, which is never given.
    let content_type = header(request, "Content-Type").and_then(|value| value.split(';').next());
    let is_json =
        content_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("application/json"));
    if matches!(request.method, "POST" | "PATCH") && !is_json {
        return Err(Response::error(
            Status::UNSUPPORTED_MEDIA_TYPE,
            "send Content-Type: application/json",
        ));
    }
    Ok(())
}

pub enum Credentials<'a> {
    Token(&'a str),
    Password { user: String, password: String },
}

pub fn credentials<'a>(request: &Request<'a>) -> Option<Credentials<'a>> {
    if let Some(token) = token(request) {
        return Some(Credentials::Token(token));
    }
    let pair = String::from_utf8(STANDARD.decode(authorization(request, "Basic")?).ok()?).ok()?;
    pair.split_once(':')
        .map(|(user, password)| Credentials::Password {
            user: user.into(),
            password: password.into(),
        })
}

pub fn token<'a>(request: &Request<'a>) -> Option<&'a str> {
    authorization(request, "Bearer")
}

/// The console asks for a password itself, so its browser is not told to.
pub fn challenge(request: &Request<'_>, cause: &str) -> Response {
    let scheme = match header(request, "X-Requested-With") {
        Some(_) => r#"Bearer realm="Restante""#,
        None => r#"Basic realm="Restante", charset="UTF-8""#,
    };
    Response::error(Status::UNAUTHORIZED, cause).with_header("WWW-Authenticate", scheme)
}

fn authorization<'a>(request: &Request<'a>, scheme: &str) -> Option<&'a str> {
    let (found, value) = header(request, "Authorization")?.split_once(' ')?;
    found.eq_ignore_ascii_case(scheme).then(|| value.trim())
}

/// A stranger can point a name of their own at this host, but neither an address nor `localhost`.
fn is_expected(host: &str, config: &Config) -> bool {
    let mut names = config
        .http_hosts
        .iter()
        .map(|name| without_port(name))
        .chain(["localhost"]);
    host.parse::<IpAddr>().is_ok() || names.any(|name| name.eq_ignore_ascii_case(host))
}

fn without_port(authority: &str) -> &str {
    let bracketed = authority
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'));
    bracketed
        .or_else(|| authority.split_once(':'))
        .map_or(authority, |(host, _)| host)
}

/// Programs other than browsers send neither header.
fn is_cross_site(request: &Request<'_>) -> bool {
    match (header(request, "Sec-Fetch-Site"), header(request, "Origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            let pair = origin.split_once("://").zip(header(request, "Host"));
            !pair.is_some_and(|((_, authority), host)| authority.eq_ignore_ascii_case(host))
        }
        (None, None) => false,
    }
}

/// One that is not UTF-8 reads as empty.
fn header<'a>(request: &Request<'a>, name: &str) -> Option<&'a str> {
    let value = request.header_values(name).next()?;
    Some(str::from_utf8(value).unwrap_or_default())
}
