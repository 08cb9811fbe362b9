//! The files of Debian 12's packages, on any machine that has apt.
//!
//! Their programs and libraries also run on later distributions, so the tests meet the same
//! releases everywhere. They are fetched by an apt of our own, which leaves the machine's alone.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::{apt_install, cached};

pub const MIRROR: &str = "http://deb.debian.org/debian";
/// Below a root.
pub const KEYRING: &str = "usr/share/keyrings/debian-archive-keyring.gpg";

pub struct Bookworm<'a> {
    sh: &'a Shell,
    settings: PathBuf,
}

impl<'a> Bookworm<'a> {
    /// Brings the list of packages up to date.
    pub fn open(sh: &'a Shell) -> Result<Self> {
        apt_install(sh, &["debian-archive-keyring"])?;
        let root = sh.create_dir(".cache/apt-bookworm")?.canonicalize()?;
        for directory in [
            "etc/apt/apt.conf.d",
            "etc/apt/preferences.d",
            "var/cache/apt/archives/partial",
            "var/lib/apt/lists/partial",
        ] {
            sh.create_dir(root.join(directory))?;
        }
        let sources =
            [("", "bookworm"), ("-security", "bookworm-security")].map(|(site, suite)| {
                format!("deb [signed-by=/{KEYRING}] {MIRROR}{site} {suite} main\n")
            });
        sh.write_file(root.join("etc/apt/sources.list"), sources.concat())?;
        let own = format!(
            "Dir \"{}\";\nDir::State::status \"/dev/null\";\nAcquire::Languages \"none\";\n",
            root.display()
        );
        let settings = root.join("settings");
        sh.write_file(&settings, download_settings(sh)?.join("\n") + "\n" + &own)?;
        let archive = Self { sh, settings };
        let update = archive
            .apt("apt-get")
            .args(["update", "-qq", "--error-on=any"]);
        update
            .run()
            .context("apt could not list Debian 12's packages")?;
        Ok(archive)
    }

    pub fn apt(&self, program: &str) -> Cmd<'a> {
        self.sh.cmd(program).env("APT_CONFIG", &self.settings)
    }

    pub fn extract(&self, packages: &[&str], directory: &Path) -> Result<()> {
        let (sh, download) = (self.sh, self.sh.create_temp_dir()?);
        let _inside = sh.push_dir(download.path());
        let apt = self.apt("apt-get");
        apt.args(["download", "-qq"]).args(packages).run()?;
        for deb in sh.read_dir(".")? {
            cmd!(sh, "dpkg-deb --extract {deb} {directory}")
                .quiet()
                .run()?;
        }
        Ok(())
    }
}

/// How the machine's own apt downloads, which may be through a proxy.
pub fn download_settings(sh: &Shell) -> Result<Vec<String>> {
    let format = "%f \"%v\";%n";
    let settings = cmd!(sh, "apt-config dump --no-empty --format {format} Acquire");
    let settings = settings.quiet().read()?;
    let settings = settings
        .lines()
        .filter(|line| !line.contains("::IndexTargets"));
    Ok(settings.map(str::to_owned).collect())
}

/// Makes `.cache/NAME` of the files of these packages.
pub fn unpack(sh: &Shell, name: &str, packages: &[&str]) -> Result<()> {
    let version = format!("Debian's {}", packages.join(" "));
    cached(sh, name, &version, |prefix| {
        Bookworm::open(sh)?.extract(packages, prefix)
    })?;
    Ok(())
}
