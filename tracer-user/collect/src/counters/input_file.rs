//! rocprofv3's input files, which say what to count: `pmc:` lines, or jobs in YAML or JSON.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use yaml_rust2::{Yaml, YamlLoader};

use super::definitions::{files, yaml};
use hsatop_event::text::printable;

/// All of a file's passes together, as hsatop makes its own.
#[derive(Clone, Debug, Default)]
pub struct CounterFile {
    pub counters: Vec<String>,
    /// `None` for all.
    pub kernels: Option<Regex>,
    /// Its other settings, which are not applied.
    pub ignored: BTreeSet<String>,
}

#[derive(Default)]
struct Job {
    counters: Vec<String>,
    kernels: Option<String>,
    ignored: Vec<String>,
}

impl CounterFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read(path)?)
    }

    fn parse(text: &str) -> Result<Self> {
        let text = &files::plain(text);
        let mut lines = text
            .lines()
            .map(uncommented)
            .filter(|line| !line.is_empty());
        let is_structured = |line: &str| {
            line.starts_with(['{', '[', '-']) || line.to_lowercase().starts_with("jobs")
        };
        let jobs = match lines.clone().any(is_structured) {
            true => structured(text)?,
            false => vec![lines.try_fold(Job::default(), Job::with_line)?],
        };
        let mut file = Self::default();
        let patterns: Option<Vec<_>> = jobs.iter().map(|job| job.kernels.as_deref()).collect();
        if let Some(pattern) = patterns.map(|each| each.join("|")) {
            file.kernels = Some(pattern.parse().context("in its choice of kernels")?);
        }
        let mut seen = BTreeSet::new();
        for job in jobs {
            file.counters.extend(
                job.counters
                    .into_iter()
                    .filter(|it| seen.insert(it.clone())),
            );
            file.ignored.extend(job.ignored);
        }
        ensure!(
            !file.counters.is_empty(),
            "it names no counter: give it a line such as `pmc: SQ_WAVES`"
        );
        Ok(file)
    }
}

fn uncommented(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim()
}

fn names(list: &str) -> impl Iterator<Item = String> {
    let words = list.split(|it: char| it.is_whitespace() || it == ',');
    words.filter(|it| !it.is_empty()).map(str::to_owned)
}

impl Job {
    fn with_line(mut self, line: &str) -> Result<Self> {
        let expected = || {
            format!(
                "`{}` is not a line such as `pmc: SQ_WAVES`",
                printable(line)
            )
        };
        let (key, value) = line.split_once(':').with_context(expected)?;
        match key.trim().to_lowercase().as_str() {
            "pmc" => self.counters.extend(names(value)),
            // Parts of names, with any of which a kernel is chosen. None chooses all.
            "kernel" => {
                let parts = self
                    .kernels
                    .take()
                    .into_iter()
                    .chain(names(value).map(|it| regex::escape(&it)));
                self.kernels = parts.reduce(|all, part| all + "|" + &part);
            }
            "gpu" | "range" if value.trim().is_empty() => {}
            key @ ("gpu" | "range") => self.ignored.push(key.to_owned()),
            _ => bail!(expected()),
        }
        Ok(self)
    }

    fn of(settings: &Yaml) -> Result<Self> {
        let mut job = Self::default();
        for (key, value) in settings
            .as_hash()
            .context("a job is not a set of keys, such as `pmc`")?
        {
            match yaml::text_of(key)
                .unwrap_or_default()
                .trim()
                .to_lowercase()
                .as_str()
            {
                "pmc" | "pmc_groups" => job.add_counters(value)?,
                "kernel_include_regex" => {
                    job.kernels = yaml::text_of(value).filter(|it| !it.is_empty())
                }
                other => job.ignored.push(other.to_owned()),
            }
        }
        Ok(job)
    }

    fn add_counters(&mut self, value: &Yaml) -> Result<()> {
        match value {
            Yaml::Array(items) => items.iter().try_for_each(|it| self.add_counters(it))?,
            Yaml::String(list) => self.counters.extend(names(list)),
            Yaml::Null => {}
            _ => bail!("`pmc` is not a list of names"),
        }
        Ok(())
    }
}

/// JSON is read as the YAML that it is, but for the tabs that it may be indented with.
fn structured(text: &str) -> Result<Vec<Job>> {
    let text = text.replace('\t', "    ");
    yaml::check_size(&text)?;
    let documents = YamlLoader::load_from_str(&text)?;
    let lists = documents
        .iter()
        .filter(|it| !it.is_null() && !it.is_badvalue());
    let lists = lists.map(|document| yaml::field(document, "jobs").unwrap_or(document));
    let jobs = lists.flat_map(|list| {
        list.as_vec()
            .map_or(std::slice::from_ref(list), Vec::as_slice)
    });
    jobs.map(Job::of).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FORMS: [&str; 3] = [
        "# two passes\npmc : SQ_WAVES TCC_MISS[0] # first\n\nPMC:FETCH_SIZE,\tSQ_WAVES\ngpu: 0\nkernel: gemm scale\n",
        "---\nJobs:\n  - pmc:\n      - SQ_WAVES\n      - TCC_MISS[0]\n    kernel_include_regex: gemm\n\n  - pmc: [FETCH_SIZE]\n    gpu: 0\n    kernel_include_regex: \"scale\"\n",
        "{\n\t\"jobs\":[\n\t\t{\"pmc\":[\"SQ_WAVES\",\"TCC_MISS[0]\",\"FETCH_SIZE\"],\n\t\t\"gpu\":0,\"kernel_include_regex\":\"gemm|scale\"}\n\t]\n}\n",
    ];

    #[test]
    fn each_form_reads_alike_however_it_was_saved() {
        for form in FORMS {
            for text in [
                form.to_owned(),
                format!("\u{feff}\r\n{}", form.replace('\n', " \r\n")),
            ] {
                let file = CounterFile::parse(&text).unwrap();
                assert_eq!(
                    file.counters,
                    ["SQ_WAVES", "TCC_MISS[0]", "FETCH_SIZE"],
                    "{text}"
                );
                assert_eq!(file.kernels.unwrap().as_str(), "gemm|scale");
                assert_eq!(Vec::from_iter(file.ignored), ["gpu"]);
            }
        }
    }

    #[test]
    fn a_file_without_counters_says_what_to_write() {
        for text in [
            "",
            "SQ_WAVES\n",
            "pcm: SQ_WAVES\n",
            "jobs:\n  - hip_trace: true\n",
        ] {
            let error = CounterFile::parse(text).unwrap_err().to_string();
            assert!(error.ends_with("such as `pmc: SQ_WAVES`"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(test_support::seeded())]

        #[test]
        fn a_damaged_file_gives_names_or_an_error(form in 0..3_usize, at in 0..100_usize, stray in "[-{}\\[\\]:,&*\"' \n\ta]{1,4}") {
            let mut text = FORMS[form].to_owned();
            text.insert_str(at.min(text.len()), &stray);
            prop_assert!(CounterFile::parse(&text).map_or(true, |file| file.counters.iter().all(|it| !it.is_empty())));
        }
    }
}
