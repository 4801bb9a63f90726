//! `LIKE` patterns, matched in time linear in the text and the pattern.
//!
//! A compiled pattern is UTF-8 with each wildcard replaced by a byte that UTF-8 never uses. The
//! `%`s cut it into pieces. The first and last are anchored, and taking the leftmost match of
//! each other piece is always right, so nothing backtracks.

const ANY_TEXT: u8 = 0xff;
const ANY_CHARACTER: u8 = 0xfe;

/// One bit for each byte of a piece that is searched for and holds a `_`.
type Positions = u128;
const MAX_WILD_PIECE_BYTES: usize = Positions::BITS as usize;

/// An `escape` before anything but a wildcard or itself stands for itself, as in ActiveMQ.
pub fn compile(pattern: &str, escape: Option<char>) -> Result<Vec<u8>, String> {
    let mut compiled = Vec::with_capacity(pattern.len());
    let mut characters = pattern.chars().peekable();
    while let Some(character) = characters.next() {
        let escaped = characters
            .next_if(|&next| Some(character) == escape && ['%', '_', character].contains(&next));
        match (escaped, character) {
            (None, '%') if compiled.last() == Some(&ANY_TEXT) => {}
            (None, '%') => compiled.push(ANY_TEXT),
            (None, '_') => compiled.push(ANY_CHARACTER),
            (Some(literal), _) | (None, literal) => {
                compiled.extend(literal.encode_utf8(&mut [0; 4]).bytes())
            }
        }
    }
    let is_too_long =
        |piece: &[u8]| piece.len() > MAX_WILD_PIECE_BYTES && piece.contains(&ANY_CHARACTER);
    if searched_pieces(&compiled).any(is_too_long) {
        return Err(format!(
            "between two `%`, text that holds a `_` has a limit of {MAX_WILD_PIECE_BYTES} bytes"
        ));
    }
    Ok(compiled)
}

/// Whether matching may have to read all of the text.
pub fn searches(pattern: &[u8]) -> bool {
    searched_pieces(pattern).next().is_some()
}

fn pieces(pattern: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    pattern.split(|&byte| byte == ANY_TEXT)
}

fn searched_pieces(pattern: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut pieces = pieces(pattern);
    pieces.next();
    pieces.next_back();
    pieces
}

pub fn matches(pattern: &[u8], text: &str) -> bool {
    let mut pieces = pieces(pattern);
    let rest = pieces.next().and_then(|first| strip_start(first, text));
    let Some(last) = pieces.next_back() else {
        return rest == Some("");
    };
    rest.and_then(|rest| strip_end(last, rest))
        .and_then(|rest| pieces.try_fold(rest, |rest, piece| after_first_match(piece, rest)))
        .is_some()
}

/// The runs of plain text in a piece. One `_` stands between each two.
fn literals(piece: &[u8]) -> impl DoubleEndedIterator<Item = &str> {
    let runs = piece.split(|&byte| byte == ANY_CHARACTER);
    runs.map(|run| str::from_utf8(run).unwrap_or_default())
}

fn strip_start<'a>(piece: &[u8], text: &'a str) -> Option<&'a str> {
    let mut literals = literals(piece);
    let rest = text.strip_prefix(literals.next()?)?;
    literals.try_fold(rest, |rest, literal| {
        rest.strip_prefix(|_| true)?.strip_prefix(literal)
    })
}

fn strip_end<'a>(piece: &[u8], text: &'a str) -> Option<&'a str> {
    let mut literals = literals(piece).rev();
    let rest = text.strip_suffix(literals.next()?)?;
    literals.try_fold(rest, |rest, literal| {
        rest.strip_suffix(|_| true)?.strip_suffix(literal)
    })
}

fn after_first_match<'a>(piece: &[u8], text: &'a str) -> Option<&'a str> {
    match str::from_utf8(piece) {
        Ok(literal) => Some(text.split_once(literal)?.1),
        Err(_) => after_first_wild_match(piece, text),
    }
}

/// The shift-and search: bit `n` of `matched` says that the piece up to its byte `n` ends here.
fn after_first_wild_match<'a>(piece: &[u8], text: &'a str) -> Option<&'a str> {
    let mut positions_of: [Positions; 256] = [0; 256];
    for (index, &byte) in piece.iter().enumerate() {
        positions_of[usize::from(byte)] |= 1 << index;
    }
    let wild = positions_of[usize::from(ANY_CHARACTER)];
    let whole_piece = 1 << (piece.len() - 1);
    let mut matched: Positions = 0;
    for (index, byte) in text.bytes().enumerate() {
        // A `_` takes the first byte of a character, and stays matched through the others.
        let (starting, continuing) = match text.is_char_boundary(index) {
            true => (wild, 0),
            false => (0, matched & wild),
        };
        matched = (matched << 1 | 1) & (positions_of[usize::from(byte)] | starting) | continuing;
        if matched & whole_piece != 0
            && let Some(rest) = text.get(index + 1..)
        {
            return Some(rest);
        }
    }
    None
}
