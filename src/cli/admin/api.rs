//! A blocking client of the HTTP API.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::cli::endpoint::Endpoint;
use crate::cli::stream::ClientStream;
use crate::cli::{Explain, Failure};

/// A connection that has been idle for longer may have been closed by the broker.
const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// A purge or a trace over a huge backlog is answered only when it is done.
const PATIENCE: Duration = Duration::from_secs(600);
const MAX_ANSWER_BYTES: usize = 1 << 30;

pub type Query = Vec<(&'static str, String)>;

pub struct Api {
    endpoint: Endpoint,
    connection: Option<(ClientStream, Instant)>,
    /// The status of the last answer.
    pub last_status: u16,
}

impl Api {
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            connection: None,
            last_status: 0,
        }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub fn get(&mut self, route: &str, query: &Query) -> Result<Value, Failure> {
        self.call("GET", route, query, &Value::Null)
    }

    /// The first page, with the items of the later ones added, up to `most`.
    pub fn pages(&mut self, route: &str, query: &Query, most: usize) -> Result<Value, Failure> {
        let mut first = self.get(route, query)?;
        let mut items = items(&first).to_vec();
        while let Some(next) = first["next"].as_str().filter(|_| items.len() < most) {
            let mut page = self.get(route, &[&query[..], &[("next", next.into())]].concat())?;
            items.extend_from_slice(self::items(&page));
            first["next"] = page["next"].take();
        }
        items.truncate(most);
        first["items"] = items.into();
        Ok(first)
    }

    /// A null `body` is none.
    pub fn call(
        &mut self,
        method: &str,
        route: &str,
        query: &Query,
        body: &Value,
    ) -> Result<Value, Failure> {
        let (status, answer) = self.send(method, route, query, body)?;
        self.json_of(status, &answer)
    }

    /// The bytes of an answer that is not JSON. `None` if there is no such thing.
    pub fn download(&mut self, route: &str, query: &Query) -> Result<Option<Vec<u8>>, Failure> {
        match self.send("GET", route, query, &Value::Null)? {
            (200, bytes) => Ok(Some(bytes)),
            (404, _) => Ok(None),
            (status, answer) => self.json_of(status, &answer).map(|_| None),
        }
    }

    fn send(
        &mut self,
        method: &str,
        route: &str,
        query: &Query,
        body: &Value,
    ) -> Result<(u16, Vec<u8>), Failure> {
        let request = self.request(method, route, query, body);
        let mut stream = match self.connection.take() {
            Some((stream, used)) if used.elapsed() < KEEP_ALIVE => stream,
            _ => self.endpoint.connect()?,
        };
        let (status, answer) = exchange(&mut stream, &request).explain(format_args!(
            "no answer from the HTTP API at {}",
            self.endpoint.address
        ))?;
        self.connection = (status < 300).then(|| (stream, Instant::now()));
        Ok((status, answer))
    }

    fn json_of(&mut self, status: u16, answer: &[u8]) -> Result<Value, Failure> {
        self.last_status = status;
        let address = &self.endpoint.address;
        let answer: Value = serde_json::from_slice(answer).map_err(|_| {
            Failure::Failed(format!(
                "no answer from the HTTP API at {address}: status {status}, and no JSON"
            ))
        })?;
        if (200..300).contains(&status) {
            return Ok(answer);
        }
        let advice = if status == 401 {
            " (see --user and --password)"
        } else {
            ""
        };
        Err(Failure::Failed(format!(
            "{}{advice}",
            answer["error"].as_str().unwrap_or("the broker refused")
        )))
    }

    fn request(&self, method: &str, route: &str, query: &Query, body: &Value) -> String {
        let Endpoint {
            address,
            user,
            password,
            ..
        } = &self.endpoint;
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .finish();
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let login = user
            .as_ref()
            .map(|user| format!("{user}:{}", password.as_deref().unwrap_or_default()));
        let login = login
            .map(|login| format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login)));
        format!(
            "{method} /api/v1/{route}?{query} HTTP/1.1\r\nHost: {address}\r\n{}\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            login.unwrap_or_default(),
            body.len(),
        )
    }
}

pub fn items(page: &Value) -> &[Value] {
    page["items"].as_array().map_or(&[], Vec::as_slice)
}

fn exchange(stream: &mut ClientStream, request: &str) -> io::Result<(u16, Vec<u8>)> {
    stream.socket().set_read_timeout(Some(PATIENCE))?;
    stream.write_all(request.as_bytes())?;
    stream.flush()?;
    let (mut received, mut chunk) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        match stream.read(&mut chunk)? {
            0 => return Err(io::Error::other("the connection was closed")),
            _ if received.len() > MAX_ANSWER_BYTES => {
                return Err(io::Error::other("the answer has no end"));
            }
            count => received.extend(&chunk[..count]),
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        if let httparse::Status::Complete(head) =
            response.parse(&received).map_err(io::Error::other)?
        {
            let length = response
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case("content-length"));
            let length =
                length.and_then(|header| str::from_utf8(header.value).ok()?.parse::<usize>().ok());
            if let Some(body) = received[head..].get(..length.unwrap_or(0)) {
                return Ok((response.code.unwrap_or(0), body.to_vec()));
            }
        }
    }
}
