use proptest::prelude::*;

use super::*;

/// `A` has two XCCs of two SEs, `B` two XCCs of three instances, and `ZERO` is zero.
fn value(formula: &str) -> Option<f64> {
    let grid = |extents, values: &[f64]| Grid::new(extents, values.to_vec()).unwrap();
    let counters = [
        ("A", grid([2, 2, 1, 1, 1], &[1., 2., 3., 4.])),
        ("B", grid([2, 1, 1, 1, 3], &[10., 20., 30., 40., 50., 60.])),
        ("ZERO", grid([2, 1, 1, 1, 1], &[0., 1e-300]).scaled(0.0)),
        ("accumulate(A,HIGH_RES)", Grid::scalar(7.)),
    ];
    let counter = |name: &str| Some(&counters.iter().find(|each| each.0 == name)?.1);
    parse(formula).unwrap().evaluate(&counter)
}

#[test]
fn formulas_have_the_values_worked_out_by_hand() {
    for (formula, expected) in [
        ("2+3*4-8/4/2", 13.),
        ("(2+3)*.5e1 // a comment\n - 1", 24.),
        ("B/A", 21.),
        ("reduce(A,max)*reduce(B,min)", 40.),
        ("REDUCE(B, AVR)", 35.),
        ("reduce(A*A,sum)", 30.),
        ("reduce(reduce(A,sum,[DIMENSION_SHADER_ENGINE]),max)", 7.),
        ("reduce(A,max,[DIMENSION_XCC])", 7.),
        ("select(B,[DIMENSION_XCC=[1]])", 150.),
        ("select(B,[DIMENSION_XCC=1,DIMENSION_INSTANCE=2])", 60.),
        ("sum(B,16)+B[0]", 260.),
        ("accumulate(A, HIGH_RES)/2", 3.5),
    ] {
        assert_eq!(value(formula), Some(expected), "{formula}");
    }
}

#[test]
fn what_cannot_be_known_is_not_zero() {
    for formula in [
        "A/ZERO",
        "1/(A/ZERO)",
        "reduce(A/ZERO,max)",
        "MISSING*0",
        "B[3]",
    ] {
        assert_eq!(value(formula), None, "{formula}");
    }
}

#[test]
fn an_error_says_what_was_expected_and_where() {
    let error = |formula: &str| parse(formula).unwrap_err().to_string();
    assert_eq!(error("A*(B+1"), "expected `)` at the end");
    assert_eq!(error("A % B"), "expected an operator at `% B`");
    assert_eq!(
        error("reduce(A,mean)"),
        "expected one of sum, avr, min, max at `mean)`"
    );
    // Samples are not told apart by I/O die.
    assert!(error("select(A,[DIMENSION_AID=[1]])").starts_with("expected one of DIMENSION_XCC"));
    assert_eq!(error(&"(".repeat(100_000)), "more than 64 nested brackets");
    assert_eq!(error(&"1+".repeat(100_000)), "more than 512 operands");
}

fn expressions() -> impl Strategy<Value = Expression> {
    let leaf = prop_oneof![
        (0.0..1e12).prop_map(Expression::Number),
        "[AB]".prop_map(Expression::Name),
        Just(Expression::Accumulate("A".into(), Resolution::High)),
    ];
    leaf.prop_recursive(5, 40, 2, |inner| {
        let inner = inner.prop_map(Box::new);
        prop_oneof![
            (inner.clone(), 0..4_usize, inner.clone()).prop_map(|(left, each, right)| {
                Expression::Binary(left, Operator::ALL[each].1, right)
            }),
            (
                inner.clone(),
                0..4_usize,
                prop::collection::vec(0..5_usize, 0..3)
            )
                .prop_map(|(inner, each, over)| Expression::Reduce(
                    inner,
                    Reduction::ALL[each].1,
                    over
                )),
            (inner, prop::collection::vec((0..5_usize, 0..3_u16), 1..3))
                .prop_map(|(inner, picks)| Expression::Select(inner, picks)),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_printed_parses_back_and_is_finite_or_unknown(expression in expressions()) {
        let text = expression.to_string();
        prop_assert_eq!(parse(&text).unwrap(), expression);
        prop_assert!(value(&text).is_none_or(f64::is_finite));
    }

    #[test]
    fn any_text_is_refused_or_means_what_it_prints_as(
        text in r"(reduce|select|sum|DIMENSION_XCC|A|[-+*/(),=\[\]0-9.eé ]){0,12}"
    ) {
        if let Ok(expression) = parse(&text) {
            prop_assert_eq!(parse(&expression.to_string()).unwrap(), expression);
        }
    }
}
