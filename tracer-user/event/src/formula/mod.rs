//! ROCm's language for derived metrics.

mod grid;
mod parse;

use std::fmt;

pub use self::grid::Grid;
pub use self::parse::parse;

/// As ROCm spells them, in the order of a sample's coordinates.
const DIMENSIONS: [&str; 5] = [
    "DIMENSION_XCC",
    "DIMENSION_SHADER_ENGINE",
    "DIMENSION_SHADER_ARRAY",
    "DIMENSION_WGP",
    "DIMENSION_INSTANCE",
];
const INSTANCE: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Number(f64),
    Name(String),
    /// An SQ counter integrated over time, which the hardware does with a second counter.
    Accumulate(String, Resolution),
    Binary(Box<Self>, Operator, Box<Self>),
    /// Over the dimensions named, or over all if none is.
    Reduce(Box<Self>, Reduction, Vec<usize>),
    /// Keeps one coordinate of each dimension named.
    Select(Box<Self>, Vec<(usize, u16)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Mean,
    Min,
    Max,
}

/// Numbered as in aqlprofile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    Low = 1,
    High = 2,
}

impl Operator {
    const ALL: [(char, Self); 4] = [
        ('+', Self::Add),
        ('-', Self::Subtract),
        ('*', Self::Multiply),
        ('/', Self::Divide),
    ];

    fn binds(self) -> u8 {
        matches!(self, Self::Multiply | Self::Divide).into()
    }

    fn apply(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            // Not infinity, which a further division would turn into a plausible zero.
            Self::Divide if right == 0.0 => f64::NAN,
            Self::Divide => left / right,
        }
    }
}

impl Reduction {
    const ALL: [(&str, Self); 4] = [
        ("sum", Self::Sum),
        ("avr", Self::Mean),
        ("min", Self::Min),
        ("max", Self::Max),
    ];
}

impl Expression {
    /// Outside `reduce` and `select` a counter is the sum of its samples, so a ratio is one of
    /// sums. `None` if a counter is missing, or a divisor is zero.
    pub fn evaluate<'a>(&self, counter: &impl Fn(&str) -> Option<&'a Grid>) -> Option<f64> {
        let value = match self {
            Self::Binary(left, operator, right) => {
                operator.apply(left.evaluate(counter)?, right.evaluate(counter)?)
            }
            _ => self.samples(counter)?.total(),
        };
        value.is_finite().then_some(value)
    }

    fn samples<'a>(&self, counter: &impl Fn(&str) -> Option<&'a Grid>) -> Option<Grid> {
        match self {
            Self::Number(number) => Some(Grid::scalar(*number)),
            Self::Name(name) => counter(name).cloned(),
            Self::Accumulate(..) => counter(&self.to_string()).cloned(),
            Self::Binary(left, operator, right) => left
                .samples(counter)?
                .combine(&right.samples(counter)?, |a, b| operator.apply(a, b)),
            Self::Reduce(inner, how, over) => Some(inner.samples(counter)?.reduce(*how, over)),
            Self::Select(inner, picks) => picks
                .iter()
                .try_fold(inner.samples(counter)?, |grid, &(dimension, at)| {
                    grid.select(dimension, at)
                }),
        }
    }

    /// The same expression with each name and accumulation replaced.
    pub fn substitute<E>(
        &self,
        replace: &mut impl FnMut(&Self) -> Result<Self, E>,
    ) -> Result<Self, E> {
        let mut inside = |inner: &Self| inner.substitute(replace).map(Box::new);
        Ok(match self {
            Self::Number(_) => self.clone(),
            Self::Name(_) | Self::Accumulate(..) => replace(self)?,
            Self::Binary(left, operator, right) => {
                Self::Binary(inside(left)?, *operator, inside(right)?)
            }
            Self::Reduce(inner, how, over) => Self::Reduce(inside(inner)?, *how, over.clone()),
            Self::Select(inner, picks) => Self::Select(inside(inner)?, picks.clone()),
        })
    }

    /// Its numbers, names and accumulations, from left to right.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Binary(left, _, right) => [left.leaves(), right.leaves()].concat(),
            Self::Reduce(inner, ..) | Self::Select(inner, _) => inner.leaves(),
            _ => vec![self],
        }
    }

    fn write_operand(&self, f: &mut fmt::Formatter<'_>, at_least: u8) -> fmt::Result {
        match self {
            Self::Binary(_, operator, _) if operator.binds() < at_least => write!(f, "({self})"),
            _ => write!(f, "{self}"),
        }
    }
}

fn spelling<S: Copy, T: PartialEq>(table: &[(S, T)], of: &T) -> Result<S, fmt::Error> {
    let entry = table.iter().find(|(_, meaning)| meaning == of);
    entry.map(|entry| entry.0).ok_or(fmt::Error)
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Name(name) => f.write_str(name),
            Self::Accumulate(name, Resolution::Low) => write!(f, "accumulate({name},LOW_RES)"),
            Self::Accumulate(name, Resolution::High) => write!(f, "accumulate({name},HIGH_RES)"),
            Self::Binary(left, operator, right) => {
                left.write_operand(f, operator.binds())?;
                write!(f, "{}", spelling(&Operator::ALL, operator)?)?;
                right.write_operand(f, operator.binds() + 1)
            }
            Self::Reduce(inner, how, over) => {
                write!(f, "reduce({inner},{}", spelling(&Reduction::ALL, how)?)?;
                if !over.is_empty() {
                    let names: Vec<_> = over.iter().map(|&each| DIMENSIONS[each]).collect();
                    write!(f, ",[{}]", names.join(","))?;
                }
                f.write_str(")")
            }
            Self::Select(inner, picks) => {
                let pick =
                    |&(dimension, at): &(usize, u16)| format!("{}=[{at}]", DIMENSIONS[dimension]);
                let picks: Vec<_> = picks.iter().map(pick).collect();
                write!(f, "select({inner},[{}])", picks.join(","))
            }
        }
    }
}

#[cfg(test)]
mod tests;
