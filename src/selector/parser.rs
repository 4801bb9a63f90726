//! Builds a [`Tree`] from tokens by recursive descent, loosest operator first.

use super::datum::Operator;
use super::lexer::{Lexeme, Token};
use super::tree::{Child, Node, Span, Tree};
use super::{Fault, MAX_NESTING, MAX_SEARCHING_PATTERNS, like};

type Parsed<T = Node> = Result<T, Fault>;
type Rule<'a> = fn(&mut Parser<'a>) -> Parsed;

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Condition,
    Number,
    Text,
}

impl Type {
    /// `None` where only a message can tell.
    fn of(node: Node) -> Option<Self> {
        match node {
            Node::Name(_) => None,
            Node::Text(_) => Some(Self::Text),
            Node::Number(_) | Node::Positive(_) | Node::Negative(_) | Node::Arithmetic(..) => {
                Some(Self::Number)
            }
            _ => Some(Self::Condition),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Condition => "a condition",
            Self::Number => "a number",
            Self::Text => "a string",
        }
    }
}

#[derive(Default)]
struct Parser<'a> {
    lexemes: Vec<Lexeme<'a>>,
    /// Never past the final [`Token::End`].
    position: usize,
    nesting: usize,
    searching_patterns: usize,
    names: Vec<&'a str>,
    nodes: Vec<Node>,
    steps: Vec<(Operator, Child)>,
    strings: Vec<Span>,
    text: String,
    patterns: Vec<u8>,
}

pub fn parse(lexemes: Vec<Lexeme<'_>>) -> Parsed<Tree> {
    let names = lexemes.iter().filter_map(|lexeme| match lexeme.token {
        Token::Name(name) => Some(name),
        _ => None,
    });
    let mut names: Vec<_> = names.collect();
    names.sort_unstable();
    names.dedup();
    let mut parser = Parser::default();
    parser.add_strings(&names);
    (parser.lexemes, parser.names) = (lexemes, names);
    let root = parser.selector()?;
    Ok(Tree {
        root,
        nodes: parser.nodes.into(),
        steps: parser.steps.into(),
        strings: parser.strings.into(),
        name_count: parser.names.len() as u32,
        text: parser.text.into(),
        patterns: parser.patterns.into(),
    })
}

/// The grammar.
impl<'a> Parser<'a> {
    fn selector(&mut self) -> Parsed {
        if self.peek() == Token::End {
            return Ok(Node::Bool(true));
        }
        let root = self.disjunction()?;
        if self.peek() != Token::End {
            return Err(self.expected("an operator or the end"));
        }
        self.require(Type::Condition, root, 0)
    }

    fn disjunction(&mut self) -> Parsed {
        self.logic(Token::Or, Self::conjunction, Node::Or)
    }

    fn conjunction(&mut self) -> Parsed {
        self.logic(Token::And, Self::negation, Node::And)
    }

    fn logic(&mut self, joiner: Token, term: Rule<'a>, chain: fn(Span) -> Node) -> Parsed {
        let start = self.position;
        let first = term(self)?;
        if self.peek() != joiner {
            return Ok(first);
        }
        let mut terms = vec![self.require(Type::Condition, first, start)?];
        while self.take(joiner) {
            terms.push(self.typed(Type::Condition, term)?);
        }
        Ok(chain(Span::append(&mut self.nodes, terms)))
    }

    fn negation(&mut self) -> Parsed {
        if !self.take(Token::Not) {
            return self.predicate();
        }
        let operand = self.nested(|parser| parser.typed(Type::Condition, Self::negation))?;
        Ok(Node::Not(self.add(operand)))
    }

    fn predicate(&mut self) -> Parsed {
        let start = self.position;
        let subject = self.sum()?;
        self.test_of(subject, start)
    }

    /// What follows the `subject` that began at token `start`.
    fn test_of(&mut self, subject: Node, start: usize) -> Parsed {
        if let Token::Comparison(comparison) = self.peek() {
            self.position += 1;
            let other = if comparison.needs_numbers() {
                self.require(Type::Number, subject, start)?;
                self.typed(Type::Number, Self::sum)?
            } else {
                self.sum()?
            };
            return Ok(Node::Compare(
                self.add(subject),
                comparison,
                self.add(other),
            ));
        }
        let tests_null = self.take(Token::Is);
        let negated = self.take(Token::Not);
        let test = if tests_null {
            self.expect(Token::Null, "NULL")?;
            Node::IsNull(self.add(subject))
        } else if self.take(Token::Between) {
            let operands = self.bounds(self.require(Type::Number, subject, start)?)?;
            let test = if negated {
                Node::NotBetween
            } else {
                Node::Between
            };
            return Ok(test(operands));
        } else if self.take(Token::In) {
            Node::In(
                self.add(self.require(Type::Text, subject, start)?),
                self.members()?,
            )
        } else if self.take(Token::Like) {
            Node::Like(
                self.add(self.require(Type::Text, subject, start)?),
                self.pattern()?,
            )
        } else if negated {
            return Err(self.expected("BETWEEN, IN or LIKE"));
        } else {
            return Ok(subject);
        };
        Ok(if negated {
            Node::Not(self.add(test))
        } else {
            test
        })
    }

    fn bounds(&mut self, subject: Node) -> Parsed<[Child; 3]> {
        let low = self.typed(Type::Number, Self::sum)?;
        self.expect(Token::And, "AND")?;
        let high = self.typed(Type::Number, Self::sum)?;
        Ok([subject, low, high].map(|node| self.add(node)))
    }

    fn members(&mut self) -> Parsed<Span> {
        self.expect(Token::Open, "`(`")?;
        let mut members = vec![self.string()?];
        while self.take(Token::Comma) {
            members.push(self.string()?);
        }
        self.expect(Token::Close, "`,` or `)`")?;
        members.sort_unstable();
        Ok(self.add_strings(&members))
    }

    fn pattern(&mut self) -> Parsed<Span> {
        let start = self.position;
        let pattern = self.string()?;
        let mut escape = None;
        if self.take(Token::Escape) {
            let cause = "ESCAPE takes exactly one character";
            let character = self.string()?.parse();
            escape = Some(character.map_err(|_| self.fault(self.position - 1, cause.into()))?);
        }
        let compiled = like::compile(&pattern, escape).map_err(|cause| self.fault(start, cause))?;
        self.searching_patterns += usize::from(like::searches(&compiled));
        if self.searching_patterns > MAX_SEARCHING_PATTERNS {
            let cause = format!(
                "the limit is {MAX_SEARCHING_PATTERNS} LIKE patterns with text between two `%`"
            );
            return Err(self.fault(start, cause));
        }
        Ok(Span::append(&mut self.patterns, compiled))
    }

    fn sum(&mut self) -> Parsed {
        self.arithmetic(&[Operator::Add, Operator::Subtract], Self::product)
    }

    fn product(&mut self) -> Parsed {
        let operators = [Operator::Multiply, Operator::Divide, Operator::Remainder];
        self.arithmetic(&operators, Self::signed)
    }

    fn arithmetic(&mut self, operators: &[Operator], operand: Rule<'a>) -> Parsed {
        let start = self.position;
        let first = operand(self)?;
        let mut steps = Vec::new();
        while let Token::Operator(operator) = self.peek()
            && operators.contains(&operator)
        {
            self.position += 1;
            let operand = self.typed(Type::Number, operand)?;
            steps.push((operator, self.add(operand)));
        }
        if steps.is_empty() {
            return Ok(first);
        }
        let first = self.add(self.require(Type::Number, first, start)?);
        Ok(Node::Arithmetic(
            first,
            Span::append(&mut self.steps, steps),
        ))
    }

    fn signed(&mut self) -> Parsed {
        let sign = match self.peek() {
            Token::Operator(Operator::Add) => Node::Positive,
            Token::Operator(Operator::Subtract) => Node::Negative,
            _ => return self.primary(),
        };
        self.position += 1;
        let operand = self.nested(|parser| parser.typed(Type::Number, Self::signed))?;
        Ok(sign(self.add(operand)))
    }

    fn primary(&mut self) -> Parsed {
        let node = match self.peek() {
            Token::Open => {
                self.position += 1;
                let inner = self.nested(Self::disjunction)?;
                return self.expect(Token::Close, "`)`").map(|()| inner);
            }
            Token::Text(_) => return self.string().map(|text| Node::Text(self.add_text(&text))),
            Token::Bool(value) => Node::Bool(value),
            Token::Number(value) => Node::Number(value),
            Token::Name(name) => Node::Name(self.names.partition_point(|at| *at < name) as u32),
            Token::Null => return Err(self.expected("a value (test for NULL with IS NULL)")),
            _ => return Err(self.expected("a value")),
        };
        self.position += 1;
        Ok(node)
    }

    fn string(&mut self) -> Parsed<String> {
        let Token::Text(quoted) = self.peek() else {
            return Err(self.expected("a string in single quotes"));
        };
        self.position += 1;
        Ok(quoted.replace("''", "'"))
    }
}

/// Reading tokens, reporting faults and filling the tree's arrays.
impl<'a> Parser<'a> {
    fn peek(&self) -> Token<'a> {
        self.lexemes[self.position].token
    }

    fn take(&mut self, token: Token) -> bool {
        let found = self.peek() == token;
        self.position += usize::from(found);
        found
    }

    fn expect(&mut self, token: Token, name: &str) -> Parsed<()> {
        (self.take(token).then_some(())).ok_or_else(|| self.expected(name))
    }

    fn nested(&mut self, rule: Rule<'a>) -> Parsed {
        if self.nesting == MAX_NESTING {
            let cause = format!("it is nested deeper than the limit of {MAX_NESTING}");
            return Err(self.fault(self.position, cause));
        }
        self.nesting += 1;
        let node = rule(self);
        self.nesting -= 1;
        node
    }

    fn typed(&mut self, wanted: Type, rule: Rule<'a>) -> Parsed {
        let start = self.position;
        let node = rule(self)?;
        self.require(wanted, node, start)
    }

    fn require(&self, wanted: Type, node: Node, start: usize) -> Parsed {
        match Type::of(node) {
            Some(found) if found != wanted => {
                let cause = format!("expected {}, found {}", wanted.name(), found.name());
                Err(self.fault(start, cause))
            }
            _ => Ok(node),
        }
    }

    fn expected(&self, wanted: &str) -> Fault {
        let cause = match self.lexemes[self.position].source {
            "" => format!("expected {wanted}, found the end"),
            found => format!("expected {wanted}, found {found:?}"),
        };
        self.fault(self.position, cause)
    }

    fn fault(&self, position: usize, cause: String) -> Fault {
        let remaining = self.lexemes[position].remaining;
        Fault { cause, remaining }
    }

    fn add(&mut self, node: Node) -> Child {
        self.nodes.push(node);
        (self.nodes.len() - 1) as Child
    }

    fn add_text(&mut self, text: &str) -> Span {
        let start = self.text.len();
        self.text.push_str(text);
        Span::new(start..self.text.len())
    }

    fn add_strings(&mut self, strings: &[impl AsRef<str>]) -> Span {
        let spans: Vec<_> = (strings.iter().map(|text| self.add_text(text.as_ref()))).collect();
        Span::append(&mut self.strings, spans)
    }
}
