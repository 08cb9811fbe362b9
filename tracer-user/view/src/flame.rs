//! Lays stacks out as a flame graph.

/// The part of the total that passes through one frame by one path.
#[derive(Clone, Debug, PartialEq)]
pub struct FlameBox {
    pub label: String,
    pub depth: usize,
    /// The weight to its left.
    pub start: u64,
    pub weight: u64,
    /// It is the end of a stack.
    pub is_leaf: bool,
}

/// Each stack is its labels, outermost first, and its weight. A box comes before those above it.
pub fn layout(mut stacks: Vec<(Vec<String>, u64)>) -> Vec<FlameBox> {
    stacks.sort_unstable();
    let mut boxes: Vec<FlameBox> = Vec::new();
    // The places of the boxes that the previous stack passed through.
    let (mut path, mut start) = (Vec::<usize>::new(), 0_u64);
    for (labels, weight) in stacks {
        let shared = path.iter().zip(&labels);
        let shared = shared
            .take_while(|(place, label)| boxes[**place].label == **label)
            .count();
        path.truncate(shared);
        let depths = labels.len();
        for (depth, label) in labels.into_iter().enumerate().skip(shared) {
            path.push(boxes.len());
            boxes.push(FlameBox {
                label,
                depth,
                start,
                weight: 0,
                is_leaf: depth + 1 == depths,
            });
        }
        for &place in &path {
            boxes[place].weight = boxes[place].weight.saturating_add(weight);
        }
        start = start.saturating_add(weight);
    }
    boxes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_share_the_boxes_of_their_common_callers() {
        let stack = |path: &str, weight| (path.split(';').map(str::to_owned).collect(), weight);
        let boxes = layout(vec![
            stack("main;b;k", 1),
            stack("main;a;k", 2),
            stack("main;a;k", 4),
        ]);
        let found = boxes
            .iter()
            .map(|it| (&*it.label, it.depth, it.start, it.weight));
        let expected = [
            ("main", 0, 0, 7),
            ("a", 1, 0, 6),
            ("k", 2, 0, 6),
            ("b", 1, 6, 1),
            ("k", 2, 6, 1),
        ];
        assert_eq!(Vec::from_iter(found), expected);
    }
}
