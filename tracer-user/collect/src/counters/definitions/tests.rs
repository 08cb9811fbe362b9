use proptest::prelude::*;

use super::*;

const LISTED: &str = "\
rocprofiler-sdk:
  counters-schema-version: 1
  counters:
    - name: TA_BUSY
      description: Texture addressing is at work
      definitions:
        - architectures: [gfx90a, gfx11]
          block: TA
          event: 15
    - name: ta_share
      description: 'Unit: percent'
      definitions:
        - architectures: [gfx90a, gfx11]
          expression: 100*reduce(TA_BUSY,max)/
            GRBM_COUNT
";

const NAMED: &str = "\
TA_BUSY:
  architectures:
    gfx90a/gfx11:
      block: TA
      event: 15
  description: Texture addressing
    is at work
ta_share:
  architectures:
    gfx90a/gfx11:
      expression: 100*reduce(TA_BUSY,max)/ GRBM_COUNT
  description: 'Unit: percent'
";

const XML: &str = r#"
# A <comment>
<shared>
  <metric name="TA_BUSY" block=TA event=0xf descr="Texture addressing is at work"></metric>
  <!-- <metric name="old" expr=1/> -->
  <metric name='ta_share' expr="100*reduce(TA_BUSY,max)/ GRBM_COUNT" descr="Unit: percent"/>
</shared>
<gfx90a base="shared"></gfx90a>
<gfx11 base=shared/>
<gfx11 base="gfx11"></gfx11>
"#;

fn described(text: &str, gfx: &str) -> Vec<String> {
    let mut definitions = Definitions::built_in();
    definitions.add("mine", text).unwrap();
    let names = definitions.of(gfx);
    let own = names.values().filter(|(_, source)| *source == "mine");
    own.map(|(each, _)| {
        format!(
            "{} {:?} {} {}",
            each.name, each.meaning, each.unit, each.description
        )
    })
    .collect()
}

#[test]
fn every_layout_says_the_same_however_it_was_saved() {
    let expected = [
        r#"TA_BUSY Counter { block: "TA", event: 15 } events Texture addressing is at work"#,
        r#"ta_share Formula("100*reduce(TA_BUSY,max)/ GRBM_COUNT") % Unit: percent"#,
    ];
    for text in [LISTED, NAMED, XML] {
        let from_windows = format!("\u{feff}\r\n{}\r\n\r\n", text.replace('\n', "\r\n"));
        let shouted = text.replace("gfx", "GFX").replace("block", "Block");
        for saved in [text, &from_windows, &shouted, &text.replace(' ', "\u{a0}")] {
            assert_eq!(described(saved, "gfx90a"), expected);
            assert_eq!(described(saved, "gfx1151"), expected);
            assert_eq!(described(saved, "gfx942"), [""; 0]);
        }
    }
}

#[test]
fn a_later_file_overrides_and_a_model_overrides_its_family() {
    let text = "<gfx1100><metric name=SQ_WAVES block=SQ event=1/></gfx1100>\
                <gfx11><metric name=SQ_WAVES block=SQ event=2/></gfx11>";
    assert!(described(text, "gfx1100")[0].contains("event: 1"));
    assert!(described(text, "gfx1101")[0].contains("event: 2"));
}

#[test]
fn a_mistake_is_named() {
    let bomb: String = (1..30)
        .map(|n| format!("a{n}: &a{n} [*a{m}, *a{m}]\n", m = n - 1))
        .collect();
    for (text, expected) in [
        ("", "it defines no counter"),
        (
            &LISTED.replace("15", "fifteen"),
            "TA_BUSY: the event `fifteen` is not a whole number",
        ),
        (
            &LISTED.replace("max)", "max"),
            "ta_share: expected `)` at `/ GRBM_COUNT`",
        ),
        (
            &NAMED.replace("event", "id"),
            "TA_BUSY: it needs either a block and an event",
        ),
        (
            &NAMED.replace("gfx90a", "MI250"),
            "`mi250` is not an architecture",
        ),
        (
            "<gfx9>\n<metric name=a expr=b + c>",
            "line 2: expected NAME=VALUE",
        ),
        ("<gfx9><metric name=a expr=b/>", "<gfx9> is never closed"),
        (
            &format!("{XML}<MI250><metric name=a expr=1/></MI250>"),
            "<mi250> is not an architecture",
        ),
        (&format!("a0: &a0 x\n{bomb}"), "with aliases expanded"),
        (&"- ".repeat(10_000), "it nests more than 32 deep"),
    ] {
        let error = Definitions::built_in().add("mine", text).unwrap_err();
        assert!(format!("{error:#}").contains(expected), "{error:#}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_is_refused_or_defines_only_plain_names(
        text in prop::sample::select(&[LISTED, NAMED, XML]),
        at: prop::sample::Index,
        removed in 0..20_usize,
        inserted in "[-<>/=\"':#&*\\[\\]\n é\u{1b}]{0,3}",
    ) {
        let at = at.index(text.len());
        let damaged = [&text[..at], &inserted, &text[text.len().min(at + removed)..]].concat();
        for definition in parse(&damaged).unwrap_or_default() {
            prop_assert!(is_name(&definition.name) && definition.gpus.iter().all(|gpu| is_name(gpu)));
        }
    }
}
