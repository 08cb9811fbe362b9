//! The grammar of rocprofiler-sdk, and the `sum(X,16)` and `X[0]` of the older rocprofiler.

use anyhow::{Result, anyhow, ensure};

use super::{DIMENSIONS, Expression, INSTANCE, Operator, Reduction, Resolution};
use crate::text::printable;

/// These two bound the depth of the tree, which every walk recurses over.
const MAX_OPERANDS: usize = 512;
const MAX_NESTING: usize = 64;

pub fn parse(text: &str) -> Result<Expression> {
    let mut parser = Parser {
        rest: text,
        operands: 0,
        nesting: 0,
    };
    let expression = parser.binary(0)?;
    parser.skip_blanks();
    ensure!(parser.rest.is_empty(), parser.expected("an operator"));
    Ok(expression)
}

struct Parser<'a> {
    rest: &'a str,
    operands: usize,
    nesting: usize,
}

impl<'a> Parser<'a> {
    fn binary(&mut self, binds: u8) -> Result<Expression> {
        let operand = |parser: &mut Self| match binds {
            0 => parser.binary(1),
            _ => parser.operand(),
        };
        let mut left = operand(self)?;
        while let Some((_, operator)) = Operator::ALL
            .into_iter()
            .find(|&(sign, operator)| operator.binds() == binds && self.take(sign))
        {
            left = Expression::Binary(left.into(), operator, operand(self)?.into());
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Expression> {
        self.operands += 1;
        ensure!(
            self.operands <= MAX_OPERANDS,
            "more than {MAX_OPERANDS} operands"
        );
        if self.take('(') {
            let inner = self.nested()?;
            self.expect(')')?;
            return Ok(inner);
        }
        if self
            .rest
            .starts_with(|c: char| c.is_ascii_digit() || c == '.')
        {
            return self.number().map(Expression::Number);
        }
        let name = self.name("a number, a name or `(`")?;
        if self.take('(') {
            let call = self.call(name)?;
            self.expect(')')?;
            return Ok(call);
        }
        let name = Expression::Name(name.to_owned());
        if self.take('[') {
            let at = self.coordinate()?;
            self.expect(']')?;
            return Ok(Expression::Select(name.into(), vec![(INSTANCE, at)]));
        }
        Ok(name)
    }

    fn nested(&mut self) -> Result<Expression> {
        self.nesting += 1;
        ensure!(
            self.nesting <= MAX_NESTING,
            "more than {MAX_NESTING} nested brackets"
        );
        let inner = self.binary(0)?;
        self.nesting -= 1;
        Ok(inner)
    }

    fn call(&mut self, function: &str) -> Result<Expression> {
        match function.to_ascii_lowercase().as_str() {
            "reduce" => {
                let inner = self.nested()?;
                self.expect(',')?;
                let how = self.one_of(&Reduction::ALL)?;
                let over = if self.take(',') {
                    self.list(Self::dimension)?
                } else {
                    Vec::new()
                };
                Ok(Expression::Reduce(inner.into(), how, over))
            }
            "select" => {
                let inner = self.nested()?;
                self.expect(',')?;
                Ok(Expression::Select(inner.into(), self.list(Self::pick)?))
            }
            "accumulate" => {
                let counter = self.name("a counter")?.to_owned();
                self.expect(',')?;
                let resolutions = [("LOW_RES", Resolution::Low), ("HIGH_RES", Resolution::High)];
                Ok(Expression::Accumulate(counter, self.one_of(&resolutions)?))
            }
            older => {
                let (_, how) = Reduction::ALL
                    .into_iter()
                    .find(|&(name, _)| name == older)
                    .ok_or_else(|| {
                        anyhow!(
                            "no function is called `{function}`: use reduce, select or accumulate"
                        )
                    })?;
                let inner = self.nested()?;
                // The number of instances, which the library knows better.
                if self.take(',') {
                    self.number()?;
                }
                Ok(Expression::Reduce(inner.into(), how, Vec::new()))
            }
        }
    }

    fn list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect('[')?;
        let mut items = vec![item(self)?];
        while items.len() < DIMENSIONS.len() && self.take(',') {
            items.push(item(self)?);
        }
        self.expect(']')?;
        Ok(items)
    }

    fn dimension(&mut self) -> Result<usize> {
        let names: Vec<_> = DIMENSIONS.into_iter().zip(0..).collect();
        self.one_of(&names)
    }

    fn pick(&mut self) -> Result<(usize, u16)> {
        let dimension = self.dimension()?;
        self.expect('=')?;
        let bracketed = self.take('[');
        let at = self.coordinate()?;
        if bracketed {
            self.expect(']')?;
        }
        Ok((dimension, at))
    }

    fn coordinate(&mut self) -> Result<u16> {
        self.token(
            "a coordinate",
            |c| c.is_ascii_digit(),
            |digits| digits.parse().ok(),
        )
    }

    fn number(&mut self) -> Result<f64> {
        let mut previous = ' ';
        let continues = |c: char| {
            let after_exponent = matches!(std::mem::replace(&mut previous, c), 'e' | 'E');
            c.is_ascii_digit() || ".eE".contains(c) || (after_exponent && "+-".contains(c))
        };
        self.token("a number", continues, |text| {
            text.parse().ok().filter(|number: &f64| number.is_finite())
        })
    }

    fn name(&mut self, what: &str) -> Result<&'a str> {
        self.token(what, is_name_character, |name| {
            (!name.is_empty()).then_some(name)
        })
    }

    fn one_of<T: Copy>(&mut self, words: &[(&str, T)]) -> Result<T> {
        let names: Vec<_> = words.iter().map(|(name, _)| *name).collect();
        self.token(
            &format!("one of {}", names.join(", ")),
            is_name_character,
            |word| {
                let found = words
                    .iter()
                    .find(|(name, _)| name.eq_ignore_ascii_case(word));
                found.map(|&(_, meaning)| meaning)
            },
        )
    }

    fn token<T>(
        &mut self,
        what: &str,
        mut continues: impl FnMut(char) -> bool,
        meaning: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T> {
        self.skip_blanks();
        let length = self.rest.find(|c| !continues(c)).unwrap_or(self.rest.len());
        let (token, rest) = self.rest.split_at(length);
        let meaning = meaning(token).ok_or_else(|| self.expected(what))?;
        self.rest = rest;
        Ok(meaning)
    }

    fn take(&mut self, sign: char) -> bool {
        self.skip_blanks();
        self.rest
            .strip_prefix(sign)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn expect(&mut self, sign: char) -> Result<()> {
        ensure!(self.take(sign), self.expected(&format!("`{sign}`")));
        Ok(())
    }

    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start();
        while let Some(comment) = self.rest.strip_prefix("//") {
            self.rest = comment.split_once('\n').unwrap_or_default().1.trim_start();
        }
    }

    fn expected(&self, what: &str) -> anyhow::Error {
        let next: String = self.rest.chars().take(24).collect();
        match next.as_str() {
            "" => anyhow!("expected {what} at the end"),
            _ => anyhow!("expected {what} at `{}`", printable(&next)),
        }
    }
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
