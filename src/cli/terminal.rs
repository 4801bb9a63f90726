//! Shows other people's text without letting it drive the terminal.

use std::fmt::{self, Write};

/// Displays text with control characters, and those that reorder a line, as `\u{1b}`-style escapes.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a> {
    text: &'a str,
    kept: &'static [char],
}

impl<'a> Escaped<'a> {
    /// Stays on one line: for names, headers and table cells.
    pub fn line(text: &'a str) -> Self {
        Self { text, kept: &[] }
    }

    /// Keeps line feeds and tabs: for bodies and messages.
    pub fn lines(text: &'a str) -> Self {
        let kept = &['\n', '\t'];
        Self { text, kept }
    }
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.chars().try_for_each(|character| {
            if drives_terminal(character) && !self.kept.contains(&character) {
                write!(formatter, "{}", character.escape_default())
            } else {
                formatter.write_char(character)
            }
        })
    }
}

fn drives_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::Escaped;

    #[test]
    fn control_characters_are_shown_and_other_text_is_untouched() {
        let text = "\u{1b}[2Jé\\😀\u{9b}\u{202e}\r\n\t";
        assert_eq!(
            Escaped::line(text).to_string(),
            r"\u{1b}[2Jé\😀\u{9b}\u{202e}\r\n\t"
        );
        assert!(Escaped::lines(text).to_string().ends_with("\\r\n\t"));
    }
}
