//! A counter's samples, and arithmetic on them.

use std::array;

use super::Reduction;
use crate::Samples;

type Place = [u16; 5];

/// Values by XCC, SE, SA, WGP and instance, the last varying fastest.
#[derive(Clone, Debug, PartialEq)]
pub struct Grid {
    extents: Place,
    values: Vec<f64>,
}

/// Combining two grids multiplies their extents, and a recording may hold any.
const MAX_VALUES: usize = 1 << 16;

fn size(extents: Place) -> Option<usize> {
    let size = extents
        .iter()
        .try_fold(1_usize, |size, &extent| size.checked_mul(extent.into()))?;
    (1..=MAX_VALUES).contains(&size).then_some(size)
}

fn place_of(extents: Place, mut position: usize) -> Place {
    let mut place = [0; 5];
    for (coordinate, extent) in place.iter_mut().zip(extents.map(usize::from)).rev() {
        *coordinate = (position % extent) as u16;
        position /= extent;
    }
    place
}

/// A dimension of one value has it at every coordinate.
fn position_of(extents: Place, place: Place) -> usize {
    extents
        .iter()
        .zip(place)
        .fold(0, |position, (&extent, coordinate)| {
            position * usize::from(extent) + usize::from(coordinate % extent)
        })
}

impl Grid {
    /// `None` if the shape does not fit the number of values.
    pub fn new(extents: Place, values: Vec<f64>) -> Option<Self> {
        (size(extents)? == values.len()).then_some(Self { extents, values })
    }

    pub fn of(samples: &Samples) -> Option<Self> {
        let values = samples.values.iter().map(|&value| value as f64);
        Self::new(samples.shape.into(), values.collect())
    }

    pub fn scalar(value: f64) -> Self {
        Self {
            extents: [1; 5],
            values: vec![value],
        }
    }

    pub fn extents(&self) -> Place {
        self.extents
    }

    pub fn values(&self) -> &[f64] {
        &self.values
    }

    pub fn total(&self) -> f64 {
        self.values.iter().sum()
    }

    pub fn scaled(&self, factor: f64) -> Self {
        let values = self.values.iter().map(|value| value * factor).collect();
        Self { values, ..*self }
    }

    /// Samples of another shape, as from another model of GPU, leave only the total.
    pub fn add(&mut self, other: &Self) {
        if self.extents == other.extents {
            self.values
                .iter_mut()
                .zip(&other.values)
                .for_each(|(sum, value)| *sum += value);
        } else {
            *self = Self::scalar(self.total() + other.total());
        }
    }

    /// One sum for each coordinate of a dimension.
    pub fn sums_by(&self, dimension: usize) -> Vec<f64> {
        let others: Vec<_> = (0..5).filter(|&other| other != dimension).collect();
        self.reduce(Reduction::Sum, &others).values
    }

    pub(super) fn combine(&self, other: &Self, apply: impl Fn(f64, f64) -> f64) -> Option<Self> {
        let extents: Place = array::from_fn(|each| self.extents[each].max(other.extents[each]));
        let fits =
            |grid: &Self| (0..5).all(|each| [1, extents[each]].contains(&grid.extents[each]));
        if !fits(self) || !fits(other) {
            return None;
        }
        let places = (0..size(extents)?).map(|position| place_of(extents, position));
        let values = places
            .map(|place| apply(self.at(place), other.at(place)))
            .collect();
        Some(Self { extents, values })
    }

    pub(super) fn reduce(&self, how: Reduction, over: &[usize]) -> Self {
        let kept = |each| !over.is_empty() && !over.contains(&each);
        let extents: Place = array::from_fn(|each| if kept(each) { self.extents[each] } else { 1 });
        let mut folded = vec![None; size(extents).unwrap_or(1)];
        for (position, &value) in self.values.iter().enumerate() {
            let into: &mut Option<f64> =
                &mut folded[position_of(extents, place_of(self.extents, position))];
            *into = Some(into.map_or(value, |so_far| match how {
                // `min` and `max` would pass over a value that is unknown.
                Reduction::Min if !(so_far + value).is_nan() => so_far.min(value),
                Reduction::Max if !(so_far + value).is_nan() => so_far.max(value),
                _ => so_far + value,
            }));
        }
        let divisor = match how {
            Reduction::Mean => (self.values.len() / folded.len()) as f64,
            _ => 1.0,
        };
        let values = folded
            .into_iter()
            .flatten()
            .map(|value| value / divisor)
            .collect();
        Self { extents, values }
    }

    pub(super) fn select(&self, dimension: usize, at: u16) -> Option<Self> {
        let mut extents = self.extents;
        extents[dimension] = 1;
        let there = |&(position, _): &(usize, _)| place_of(self.extents, position)[dimension] == at;
        let values = self
            .values
            .iter()
            .enumerate()
            .filter(there)
            .map(|(_, &value)| value);
        Self::new(extents, values.collect())
    }

    fn at(&self, place: Place) -> f64 {
        self.values[position_of(self.extents, place)]
    }
}
