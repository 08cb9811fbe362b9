//! Masks what looks like a secret in a command line.
//!
//! A secret is known by the name that introduces it, by its place in a URL, or by a vendor's
//! prefix. An argument may be a whole script or a JSON document, so each is searched within too.
//! The patterns keep to ASCII classes, as Unicode's are slow to compile.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Deserializer};

const MASK: &str = "***";

/// A name that has one of these anywhere is of a secret, even run together as in `PGPASSWORD`.
const ALWAYS: &str = "secret password passwd passphrase credential apikey api_key access_key \
                      private_key authorization";
/// A name that ends in one of these is of a secret, unless the word before is in [`ORDINARY`].
const AS_LAST_WORD: &str = "token key pass pw pwd auth bearer cookie jwt pat sig signature creds \
                            dsn webhook";
/// Words that make a `token`, a `key` or a `pass` one of a model's or of its data's.
const ORDINARY: &str = "eos bos pad unk sep cls mask eot eod stop start end special image video \
                        audio placeholder instance class first last next new per max min num top \
                        sort group label input output text prompt response target json jsonl \
                        column data dataset metric cache state model public one two single multi \
                        forward backward";
/// A name that ends in one of these says where a secret is, or how it is used.
const NOT_THE_VALUE: &str = "file path dir directory name env type mode stdin prompt length";

/// As `--api-key VALUE`, `NAME=VALUE`, `"name": "value"` or `Name: Bearer value`, up to the value.
const INTRODUCTION: &str = r#"(?x)
    (?:^|[\s'"]) (?<option>--?[A-Za-z][[:word:].-]*) \s+
    | (?<name>[[:word:].-]+) (?:\\?["'])? (?: = | \s*:\s* (?:(?i:bearer|basic|token)\s+)? )"#;
const VALUE: &str = r#"^(?:"(?:[^"\\]|\\.)*"?|'[^']*'?|\\"[^"]*"?|\S+)"#;
/// The user goes too: a token often stands there alone.
const URL_CREDENTIALS: &str = r"://[^/\s]*@|://[^/\s:@\[]*:[^/\s@]*[^0-9/\s@][^\s@]*@";
const VENDOR_TOKEN: &str = r"(?x-u) \b (?:
    hf_[A-Za-z0-9]{30,} | sk-[\w-]{20,} | gh[opsur]_\w{30,} | github_pat_\w{30,} | glpat-[\w-]{20,}
    | xox[abps]-[\w-]{10,} | A[KS]IA[A-Z0-9]{16} | eyJ[\w-]{10,}\.[\w-]+\.[\w-]+ )";

macro_rules! regex {
    ($pattern:expr) => {{
        static REGEX: LazyLock<Regex> =
            LazyLock::new(|| Regex::new($pattern).expect("it is valid"));
        &*REGEX
    }};
}

/// Masking twice changes nothing.
pub fn mask_secrets(command: &[String]) -> Vec<String> {
    let mut masked: Vec<String> = Vec::with_capacity(command.len());
    let mut before = "";
    for word in command {
        let is_value = is_secret_option(before) && !is_option(word)
            || regex!(r"^(-u|--user|--proxy-user) [^\s:]*[^0-9\s:][^\s:]*:")
                .is_match(&format!("{before} {word}"))
            // vLLM's `--api-key` takes several.
            || masked.last().is_some_and(|last| last == MASK) && looks_random(word);
        masked.push(if is_value {
            MASK.into()
        } else {
            mask_word(word)
        });
        before = word;
    }
    masked
}

/// For recordings that were made before secrets were masked.
pub(super) fn deserialize_command<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Vec<String>, D::Error> {
    Ok(mask_secrets(&Vec::deserialize(input)?))
}

fn mask_word(word: &str) -> String {
    // Here the value is all the rest, spaces and all.
    if let Some(found) = regex!(r"(?s)^([[:word:].+-]+)=.").captures(word)
        && is_secret_name(&found[1])
    {
        return format!("{}={MASK}", &found[1]);
    }
    let word = regex!(URL_CREDENTIALS).replace_all(word, format!("://{MASK}@"));
    let word = regex!(VENDOR_TOKEN).replace_all(&word, MASK);
    mask_named_values(&word)
}

fn mask_named_values(text: &str) -> String {
    let (mut masked, mut copied, mut at) = (String::new(), 0, 0);
    while let Some(found) = regex!(INTRODUCTION).captures_at(text, at) {
        let (end, option) = (found.get_match().end(), found.name("option"));
        let Some(name) = option.or(found.name("name")) else {
            break;
        };
        // The space after one option is also the one before the next.
        at = name.end();
        let rest = &text[end..];
        let is_secret = match option {
            _ if regex!(r"^\*{3}[,}]").is_match(rest) => false,
            Some(option) => is_secret_option(option.as_str()) && !is_option(rest),
            None => is_secret_name(name.as_str()) && !rest.starts_with("//"),
        };
        if let Some(value) = is_secret.then(|| regex!(VALUE).find(rest)).flatten() {
            masked.extend([&text[copied..end], MASK]);
            copied = end + value.end();
            at = copied;
        }
    }
    masked + &text[copied..]
}

fn is_option(text: &str) -> bool {
    regex!(r"^(--|-[A-Za-z](\s|$))").is_match(text)
}

fn is_secret_option(word: &str) -> bool {
    regex!(r"^--?[A-Za-z][[:word:].-]*$").is_match(word)
        && !word.starts_with("--no-")
        && is_secret_name(word)
}

fn is_secret_name(name: &str) -> bool {
    let words = regex!("[A-Z]?[a-z]+|[A-Z]+").find_iter(name);
    let words: Vec<_> = words.map(|word| word.as_str().to_lowercase()).collect();
    let is_in = |list: &str, word: &str| list.split(' ').any(|known| known == word);
    let (before, last) = match &words[..] {
        [] => return false,
        [last] => ("", last.as_str()),
        [.., before, last] => (before.as_str(), last.as_str()),
    };
    let whole = words.join("_");
    match last {
        _ if is_in(NOT_THE_VALUE, last) || name == "PWD" => false,
        _ if ALWAYS.split(' ').any(|part| whole.contains(part)) => true,
        // In the plural these are nearly always counts, or columns.
        "tokens" | "keys" => is_in("api auth access", before),
        _ if is_in(AS_LAST_WORD, last) => !is_in(ORDINARY, before),
        _ => regex!("(auth|access|api|hf|session|master|license)(token|key)$").is_match(last),
    }
}

fn looks_random(word: &str) -> bool {
    regex!(r"^[[:word:]][[:word:]-]{15,}$").is_match(word)
        && word.contains(|c: char| c.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use test_support::seeded;

    /// Words are parted by `|`.
    fn masked(command: &str) -> String {
        mask_secrets(&command.split('|').map(String::from).collect::<Vec<_>>()).join("|")
    }

    #[test]
    fn a_secret_is_masked_in_each_way_of_passing_it() {
        for (command, expected) in [
            ("--api-key=two words|x", "--api-key=***|x"),
            ("--hf_token|-S3|train.py", "--hf_token|***|train.py"),
            (
                "-password|S3|--Client-Secret|S3",
                "-password|***|--Client-Secret|***",
            ),
            (
                "--api-key|S3|0123456789abcdef0|model",
                "--api-key|***|***|model",
            ),
            (
                "env|HF_TOKEN=S3|PGPASSWORD=S3|A=b",
                "env|HF_TOKEN=***|PGPASSWORD=***|A=b",
            ),
            (
                "--env=WANDB_KEY=S3|+db.pass=S3",
                "--env=WANDB_KEY=***|+db.pass=***",
            ),
            (
                "--accessToken=S3|--authtoken=S3",
                "--accessToken=***|--authtoken=***",
            ),
            ("redis://me:S@3@host:1/0", "redis://***@host:1/0"),
            ("s3://id:S/3+x@bucket/a", "s3://***@bucket/a"),
            ("--url=https://S3@host/a", "--url=https://***@host/a"),
            ("https://host/a?v=1&sig=S3", "https://host/a?v=1&sig=***"),
            ("-c|run -v --token 'S 3' -x", "-c|run -v --token *** -x"),
            ("-c|cd a; API_KEY=S3 run", "-c|cd a; API_KEY=*** run"),
            (
                r#"{"api_key": "S3", "n": 1}"#,
                r#"{"api_key": ***, "n": 1}"#,
            ),
            (
                "-H|Authorization: Bearer S3",
                "-H|Authorization: Bearer ***",
            ),
            ("-u|me:S3", "-u|***"),
            ("-t|hf_abcdefghijklmnopqrstuvwxyzABCDEFGH", "-t|***"),
        ] {
            assert_eq!(masked(command), expected);
            assert_eq!(masked(expected), expected);
        }
    }

    #[test]
    fn ordinary_options_stay() {
        for command in [
            "--max-tokens|512|--tokenizer=gpt2|--max_new_tokens=9|--tokenizer-mode|auto",
            "--eos-token|</s>|--pad_token_id=0|--time-per-token|3|--sort-key|len|--keep|2",
            "--api-key-file|/run/k|--ssl-keyfile=a.pem|--no-auth|train.py|--monkey=1",
            "--use-auth-token|--verbose|--token|-v|PWD=/work|TOKENIZERS_PARALLELISM=false",
            "http://host:8000/v1/@me|tcp://[::1]:29500|org/model@main|--user|1000:1000",
            "python|-u|train.py|--author|me|--passes|3|hf_model_name",
        ] {
            assert_eq!(masked(command), command);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_named_secret_goes_wherever_it_stands(
            before in r#"(--|=|:|//|@|token|key| |\||é|[a-z]){0,12}"#,
            after in r#"(--|=|:|"|'|\\|token| |\||.){0,12}"#,
        ) {
            let masked = masked(&format!("{before}|--api-key|S3CR3T|{after}"));
            prop_assert!(!masked.contains("S3CR3T"), "{masked}");
        }
    }
}
