//! An operator's request and its response, apart from how they travel.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::json;

/// Pages load nothing from elsewhere, run no inline script, and cannot be framed.
const CONTENT_POLICY: &str = "default-src 'self'; img-src 'self' data:; object-src 'none'; \
                              base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

#[derive(Debug, PartialEq, Eq)]
pub struct Request<'a> {
    /// `HEAD` arrives as `GET`.
    pub method: &'a str,
    /// Still percent-encoded, like the query.
    pub path: &'a str,
    /// What follows the `?`, if anything.
    pub query: &'a str,
    pub headers: Vec<(&'a str, &'a [u8])>,
    pub body: &'a [u8],
}

impl<'a> Request<'a> {
    /// The values of the headers of this name, in any letter case.
    pub fn header_values(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let headers = self.headers.iter();
        headers.filter_map(move |&(found, value)| found.eq_ignore_ascii_case(name).then_some(value))
    }
}

/// A status code and its reason phrase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u16, pub &'static str);

impl Status {
    pub const OK: Self = Self(200, "OK");
    pub const CREATED: Self = Self(201, "Created");
    pub const BAD_REQUEST: Self = Self(400, "Bad Request");
    pub const UNAUTHORIZED: Self = Self(401, "Unauthorized");
    pub const FORBIDDEN: Self = Self(403, "Forbidden");
    pub const NOT_FOUND: Self = Self(404, "Not Found");
    pub const METHOD_NOT_ALLOWED: Self = Self(405, "Method Not Allowed");
    pub const CONFLICT: Self = Self(409, "Conflict");

    pub const CONTENT_TOO_LARGE: Self = Self(413, "Content Too Large");
    pub const UNSUPPORTED_MEDIA_TYPE: Self = Self(415, "Unsupported Media Type");
    pub const MISDIRECTED_REQUEST: Self = Self(421, "Misdirected Request");
    pub const HEADERS_TOO_LARGE: Self = Self(431, "Request Header Fields Too Large");
    pub const NOT_IMPLEMENTED: Self = Self(501, "Not Implemented");
    pub const SERVICE_UNAVAILABLE: Self = Self(503, "Service Unavailable");
}

#[derive(Debug, PartialEq, Eq)]
pub struct Response {
    pub status: Status,
    /// All but those that frame the message.
    pub headers: Vec<(&'static str, Cow<'static, str>)>,
    pub body: Cow<'static, [u8]>,
}

impl Response {
    pub fn new(
        status: Status,
        content_type: &'static str,
        body: impl Into<Cow<'static, [u8]>>,
    ) -> Self {
        let headers = [
            ("Content-Type", content_type),
            ("X-Content-Type-Options", "nosniff"),
            ("Content-Security-Policy", CONTENT_POLICY),
            ("Cross-Origin-Resource-Policy", "same-origin"),
            ("Referrer-Policy", "same-origin"),
            ("Cache-Control", "no-store"),
        ];
        Self {
            status,
            headers: headers.map(|(name, value)| (name, value.into())).into(),
            body: body.into(),
        }
    }

    pub fn json(status: Status, value: &impl Serialize) -> Self {
        let mut body = serde_json::to_vec(value).unwrap_or_default();
        body.push(b'\n');
        Self::new(status, "application/json", body)
    }

    pub fn error(status: Status, cause: &str) -> Self {
        Self::json(status, &json!({ "error": cause }))
    }

    pub fn with_header(mut self, name: &'static str, value: impl Into<Cow<'static, str>>) -> Self {
        self.headers.push((name, value.into()));
        self
    }
}
