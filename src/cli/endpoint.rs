//! Where, and as whom, a command connects: from its options, or else the environment.

use std::path::Path;

use getopts::{Matches, Options};

use super::Failure;
use super::stream::{ClientStream, Security};

/// One of the broker's two kinds of listener.
pub struct Service {
    /// The environment variable that holds a URL for it.
    pub variable: &'static str,
    /// The first of each is the usual one.
    pub plain_schemes: &'static [&'static str],
    pub tls_schemes: &'static [&'static str],
    pub default_port: u16,
}

#[derive(Clone)]
pub struct Endpoint {
    /// `HOST:PORT`.
    pub address: String,
    security: Security,
    pub user: Option<String>,
    pub password: Option<String>,
}

impl Endpoint {
    pub fn connect(&self) -> Result<ClientStream, Failure> {
        ClientStream::connect(&self.address, &self.security)
    }
}

impl Service {
    pub fn declare_options(&self, options: &mut Options) {
        let url = format!(
            "{} (default: ${}, or {})",
            self.forms(),
            self.variable,
            self.default_url()
        );
        options.optopt("", "url", &url, "URL");
        options.optopt(
            "",
            "ca",
            "use TLS, trusting this PEM file's certificates in place of the system's",
            "FILE",
        );
        options.optopt(
            "",
            "user",
            "log in as this user (default: $RESTANTE_USER)",
            "NAME",
        );
        options.optopt(
            "",
            "password",
            "its password (default: $RESTANTE_PASSWORD, which other users cannot see)",
            "TEXT",
        );
    }

    pub fn endpoint(&self, matches: &Matches) -> Result<Endpoint, Failure> {
        let setting = |option, variable| {
            let inherited = || std::env::var(variable).ok().filter(|text| !text.is_empty());
            matches.opt_str(option).or_else(inherited)
        };
        let url = setting("url", self.variable).unwrap_or_else(|| self.default_url());
        let (uses_tls, address) = self.parse(&url)?;
        let security = match matches.opt_str("ca") {
            None if !uses_tls => Security::Plain,
            authority => Security::tls(authority.as_deref().map(Path::new))?,
        };
        Ok(Endpoint {
            address,
            security,
            user: setting("user", "RESTANTE_USER"),
            password: setting("password", "RESTANTE_PASSWORD"),
        })
    }

    /// The same login at another address. TLS, once asked for, stays.
    pub fn moved(&self, endpoint: &Endpoint, url: &str) -> Result<Endpoint, Failure> {
        let (uses_tls, address) = self.parse(url)?;
        let security = match &endpoint.security {
            Security::Plain if uses_tls => Security::tls(None)?,
            same => same.clone(),
        };
        Ok(Endpoint {
            address,
            security,
            ..endpoint.clone()
        })
    }

    /// Whether it uses TLS, and `HOST:PORT`. Passes over the `?options` that a URL from a Java
    /// application may have.
    pub fn parse(&self, url: &str) -> Result<(bool, String), Failure> {
        if url.contains('@') {
            let advice = "give the user and the password as options, not in the URL";
            return Err(Failure::Usage(advice.into()));
        }
        let wrong = || Failure::Usage(format!("{url:?} is not {}", self.forms()));
        let (scheme, rest) = url
            .trim()
            .split_once("://")
            .unwrap_or((self.plain_schemes[0], url.trim()));
        let is_among = |schemes: &[&str]| {
            schemes
                .iter()
                .any(|known| known.eq_ignore_ascii_case(scheme))
        };
        let address = rest.split(['/', '?']).next().unwrap_or(rest);
        let (host, port) = match address.rsplit_once(':') {
            Some((host, port)) if !address.ends_with(']') => {
                (host, port.parse().map_err(|_| wrong())?)
            }
            _ => (address, self.default_port),
        };
        if host.is_empty() || !is_among(self.plain_schemes) && !is_among(self.tls_schemes) {
            return Err(wrong());
        }
        Ok((is_among(self.tls_schemes), format!("{host}:{port}")))
    }

    fn forms(&self) -> String {
        format!(
            "{}://HOST:PORT or {}://HOST:PORT",
            self.plain_schemes[0], self.tls_schemes[0]
        )
    }

    fn default_url(&self) -> String {
        format!(
            "{}://127.0.0.1:{}",
            self.plain_schemes[0], self.default_port
        )
    }
}
