//! Evaluates a selector in three-valued logic, where `None` is "unknown".

use super::datum::{Comparison, Datum, Number};
use super::headers::Headers;
use super::tree::{Child, Node, Span, Tree};
use super::{Selector, like};
use crate::message::Properties;

/// A selector that reads no more names than this keeps their values on the stack.
const NAMES_ON_STACK: usize = 16;

pub fn matches(selector: &Selector, headers: &Headers<'_>, properties: Properties<'_>) -> bool {
    let tree = &selector.tree;
    let (mut on_stack, mut on_heap) = ([None; NAMES_ON_STACK], Vec::new());
    let values = on_stack.get_mut(..tree.names().len()).unwrap_or_else(|| {
        on_heap.resize(tree.names().len(), None);
        &mut on_heap
    });
    look_up(tree, headers, properties, values);
    let evaluation = Evaluation {
        tree,
        values,
        converts_text: selector.converts_text,
    };
    evaluation.truth(tree.root) == Some(true)
}

/// Finds the value of every name in one pass over the properties, however often each is used.
fn look_up<'a>(
    tree: &Tree,
    headers: &'a Headers<'_>,
    properties: Properties<'a>,
    values: &mut [Option<Datum<'a>>],
) {
    for (value, name) in values.iter_mut().zip(tree.names()) {
        *value = headers.get(tree.text(*name)).map(Datum::from);
    }
    let mut missing = values.iter().filter(|value| value.is_none()).count();
    let mut properties = properties.iter();
    while missing > 0
        && let Some((name, value)) = properties.next()
    {
        if let Some(index) = tree.search(tree.names(), name)
            && values[index].is_none()
        {
            values[index] = Some(value.into());
            missing -= 1;
        }
    }
}

struct Evaluation<'a> {
    tree: &'a Tree,
    values: &'a [Option<Datum<'a>>],
    converts_text: bool,
}

impl<'a> Evaluation<'a> {
    fn node(&self, child: Child) -> Node {
        self.tree.nodes[child as usize]
    }

    fn operand(&self, child: Child) -> Datum<'a> {
        self.value(self.node(child))
    }

    fn truth(&self, node: Node) -> Option<bool> {
        match self.value(node) {
            Datum::Bool(truth) => Some(truth),
            other => self.compare(other, Comparison::Equal, Datum::Bool(true)),
        }
    }

    fn value(&self, node: Node) -> Datum<'a> {
        let tree = self.tree;
        let truth = |truth: Option<bool>| truth.map_or(Datum::Null, Datum::Bool);
        let number = |number: Option<Number>| number.map_or(Datum::Null, Datum::Number);
        match node {
            Node::Bool(value) => Datum::Bool(value),
            Node::Number(value) => Datum::Number(value),
            Node::Text(span) => Datum::Text(tree.text(span)),
            Node::Name(index) => self.values[index as usize].unwrap_or(Datum::Null),
            Node::And(terms) => truth(all(self.truths(terms))),
            Node::Or(terms) => truth(any(self.truths(terms))),
            Node::Not(child) => truth(not(self.truth(self.node(child)))),
            Node::IsNull(child) => Datum::Bool(matches!(self.operand(child), Datum::Null)),
            Node::Compare(left, comparison, right) => {
                truth(self.compare(self.operand(left), comparison, self.operand(right)))
            }
            Node::Between(operands) => {
                let inside = [Comparison::GreaterOrEqual, Comparison::LessOrEqual];
                truth(all(self.against_bounds(operands, inside)))
            }
            Node::NotBetween(operands) => {
                let outside = [Comparison::Less, Comparison::Greater];
                truth(any(self.against_bounds(operands, outside)))
            }
            Node::In(child, members) => self.test_text(child, |text| {
                tree.search(&tree.strings[members.range()], text).is_some()
            }),
            Node::Like(child, pattern) => self.test_text(child, |text| {
                like::matches(&tree.patterns[pattern.range()], text)
            }),
            Node::Positive(child) => number(self.number(child)),
            Node::Negative(child) => number(self.number(child).map(Number::negated)),
            Node::Arithmetic(first, steps) => number(self.calculate(first, steps)),
        }
    }

    fn truths(&self, terms: Span) -> impl Iterator<Item = Option<bool>> {
        let terms = &self.tree.nodes[terms.range()];
        terms.iter().map(|term| self.truth(*term))
    }

    fn against_bounds(
        &self,
        [value, low, high]: [Child; 3],
        [to_low, to_high]: [Comparison; 2],
    ) -> impl Iterator<Item = Option<bool>> {
        let value = self.operand(value);
        let tests = [(to_low, low), (to_high, high)].into_iter();
        tests.map(move |(comparison, bound)| self.compare(value, comparison, self.operand(bound)))
    }

    fn test_text(&self, child: Child, test: impl FnOnce(&str) -> bool) -> Datum<'a> {
        match self.operand(child) {
            Datum::Null => Datum::Null,
            Datum::Text(text) => Datum::Bool(test(text)),
            _ => Datum::Bool(false),
        }
    }

    fn calculate(&self, first: Child, steps: Span) -> Option<Number> {
        let mut steps = self.tree.steps[steps.range()].iter();
        steps.try_fold(self.number(first)?, |result, &(operator, operand)| {
            result.apply(operator, self.number(operand)?)
        })
    }

    /// Unknown if a side is absent, and false if the two are of unlike types.
    fn compare(&self, left: Datum, comparison: Comparison, right: Datum) -> Option<bool> {
        let equality = |equal: bool| match comparison {
            Comparison::Equal => equal,
            Comparison::NotEqual => !equal,
            _ => false,
        };
        Some(match (left, right) {
            (Datum::Null, _) | (_, Datum::Null) => return None,
            (Datum::Text(left), Datum::Text(right)) if !comparison.needs_numbers() => {
                equality(left == right)
            }
            (Datum::Bool(left), Datum::Bool(right)) => equality(left == right),
            (Datum::Bool(flag), Datum::Text(text)) | (Datum::Text(text), Datum::Bool(flag)) => {
                self.converts_text && equality(flag == text.eq_ignore_ascii_case("true"))
            }
            _ => (self.as_number(left).zip(self.as_number(right)))
                .is_some_and(|(left, right)| comparison.accepts(left.compare(right))),
        })
    }

    fn number(&self, child: Child) -> Option<Number> {
        self.as_number(self.operand(child))
    }

    fn as_number(&self, datum: Datum) -> Option<Number> {
        match datum {
            Datum::Number(number) => Some(number),
            Datum::Text(text) if self.converts_text => Number::from_text(text),
            _ => None,
        }
    }
}

fn not(truth: Option<bool>) -> Option<bool> {
    truth.map(|truth| !truth)
}

fn any(truths: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(false);
    for truth in truths {
        match truth {
            Some(true) => return truth,
            Some(false) => {}
            None => result = None,
        }
    }
    result
}

fn all(truths: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    not(any(truths.map(not)))
}
