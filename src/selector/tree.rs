//! The parsed form of a selector.

use std::ops::Range;

use super::datum::{Comparison, Number, Operator};

/// A run of elements in one of the arrays of a [`Tree`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    /// No array has more elements than the selector has bytes, so the casts lose nothing.
    pub fn new(range: Range<usize>) -> Self {
        Self {
            start: range.start as u32,
            end: range.end as u32,
        }
    }

    pub fn append<T>(array: &mut Vec<T>, elements: impl IntoIterator<Item = T>) -> Self {
        let start = array.len();
        array.extend(elements);
        Self::new(start..array.len())
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// An index into [`Tree::nodes`].
pub type Child = u32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Node {
    Bool(bool),
    Number(Number),
    /// In [`Tree::text`].
    Text(Span),
    /// An index into [`Tree::names`].
    Name(u32),
    /// In [`Tree::nodes`].
    And(Span),
    /// In [`Tree::nodes`].
    Or(Span),
    Not(Child),
    IsNull(Child),
    Compare(Child, Comparison, Child),
    /// The value, the low bound and the high bound.
    Between([Child; 3]),
    /// Not the same as `NOT` of `BETWEEN`: both are false of a string.
    NotBetween([Child; 3]),
    /// In [`Tree::strings`], sorted.
    In(Child, Span),
    /// In [`Tree::patterns`].
    Like(Child, Span),
    Positive(Child),
    Negative(Child),
    /// The first operand, and what is done to it in turn, in [`Tree::steps`].
    Arithmetic(Child, Span),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tree {
    pub root: Node,
    pub nodes: Box<[Node]>,
    pub steps: Box<[(Operator, Child)]>,
    /// In `text`: the names, and then the members of `IN` lists.
    pub strings: Box<[Span]>,
    pub name_count: u32,
    pub text: Box<str>,
    pub patterns: Box<[u8]>,
}

impl Tree {
    /// The distinct properties and headers that the selector reads, sorted.
    pub fn names(&self) -> &[Span] {
        &self.strings[..self.name_count as usize]
    }

    pub fn text(&self, span: Span) -> &str {
        &self.text[span.range()]
    }

    /// The index of `wanted` among sorted `strings`.
    pub fn search(&self, strings: &[Span], wanted: &str) -> Option<usize> {
        let found = strings.binary_search_by(|span| self.text(*span).cmp(wanted));
        found.ok()
    }
}
