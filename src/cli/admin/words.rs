//! Takes a command line apart. Double quotes keep spaces and commas; within them, `""` is one
//! quote.

use crate::cli::Failure;

#[derive(Clone, Copy)]
pub struct Words<'a>(&'a str);

/// One line from the operands of the command, whose own quotes the system's shell has removed.
pub fn join(arguments: &[String]) -> String {
    if let [line] = arguments {
        return line.clone();
    }
    let quoted = arguments.iter().map(|argument| {
        let is_one_word = !argument.contains(char::is_whitespace) || argument.contains(['"', '=']);
        if is_one_word {
            argument.clone()
        } else {
            quote(argument)
        }
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// The text as one word.
pub fn quote(text: &str) -> String {
    if text.contains(|character: char| character.is_whitespace() || character == '"') {
        return format!("\"{}\"", text.replace('"', "\"\""));
    }
    text.into()
}

impl<'a> Words<'a> {
    pub fn new(line: &'a str) -> Self {
        Self(line)
    }

    pub fn optional(&mut self) -> Result<Option<String>, Failure> {
        self.0 = self.0.trim_start();
        (!self.0.is_empty())
            .then(|| self.until(char::is_whitespace))
            .transpose()
    }

    pub fn required(&mut self, what: &str) -> Result<String, Failure> {
        self.optional()?
            .ok_or_else(|| Failure::Usage(format!("{what} is missing")))
    }

    /// The last word, after which the line has to end.
    pub fn last(&mut self, what: &str) -> Result<String, Failure> {
        let word = self.required(what)?;
        self.end().map(|()| word)
    }

    pub fn end(&mut self) -> Result<(), Failure> {
        match self.optional()? {
            Some(word) => Err(Failure::Usage(format!("{word:?} is one word too many"))),
            None => Ok(()),
        }
    }

    /// Whether what comes next is a list of settings rather than a name.
    pub fn is_at_settings(self) -> bool {
        let word = self.0.split_whitespace().next().unwrap_or_default();
        word.split('"')
            .next()
            .is_some_and(|unquoted| unquoted.contains('='))
    }

    /// The rest of the line as `key=value,key,...`. A key alone has an empty value.
    pub fn settings(&mut self) -> Result<Vec<(String, String)>, Failure> {
        let mut settings = Vec::new();
        loop {
            self.0 = self.0.trim_start_matches(|character: char| {
                character.is_whitespace() || character == ','
            });
            if self.0.is_empty() {
                return Ok(settings);
            }
            let key = self
                .until(|character| character.is_whitespace() || matches!(character, '=' | ','))?;
            let value = match self.0.trim_start().strip_prefix('=') {
                Some(rest) => {
                    self.0 = rest.trim_start();
                    let is_quoted = self.0.starts_with('"');
                    let value = self.until(|character| {
                        character == ',' || is_quoted && character.is_whitespace()
                    })?;
                    if is_quoted {
                        value
                    } else {
                        value.trim_end().into()
                    }
                }
                None => String::new(),
            };
            settings.push((key, value));
        }
    }

    fn until(&mut self, is_end: impl Fn(char) -> bool) -> Result<String, Failure> {
        let (mut word, mut is_quoted) = (String::new(), false);
        while let Some(character) = self
            .0
            .chars()
            .next()
            .filter(|character| is_quoted || !is_end(*character))
        {
            self.0 = &self.0[character.len_utf8()..];
            match (character, self.0.strip_prefix('"')) {
                ('"', Some(rest)) if is_quoted => {
                    word.push('"');
                    self.0 = rest;
                }
                ('"', _) => is_quoted = !is_quoted,
                _ => word.push(character),
            }
        }
        if is_quoted {
            return Err(Failure::Usage("a quote is not closed".into()));
        }
        Ok(word)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_being_quoted() {
        for text in ["plain", "two words", "\"", "a\"\"b c", "😀,="] {
            assert_eq!(Words::new(&quote(text)).last("it").unwrap(), text);
        }
    }

    #[test]
    fn settings_are_read_as_people_space_them() {
        let line = r#"clientid = a b , NoLocal selector="x IN ('1,2') OR y = '""'" maxmsgs=1,"#;
        let settings = Words::new(line).settings().unwrap();
        let settings: Vec<_> = settings
            .iter()
            .map(|(key, value)| (&**key, &**value))
            .collect();
        assert_eq!(
            settings,
            [
                ("clientid", "a b"),
                ("NoLocal", ""),
                ("selector", "x IN ('1,2') OR y = '\"'"),
                ("maxmsgs", "1")
            ]
        );
    }
}
