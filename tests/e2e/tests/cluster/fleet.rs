//! What is shipped for Slurm and Kubernetes.

use std::fs;
use std::process::Command;

use e2e::{Cluster, Launch, repository, wait_until};

#[test]
fn the_slurm_recipe_logs_a_diagnosis_when_signalled_and_a_verdict_at_the_end() {
    e2e::isolated(|| {
        let mut cluster = Cluster::new(&["a", "b"], &["gfx90a"]);
        cluster.start_slurm();
        let machine = &cluster.hosts[0].machine;
        let (log, release) = (cluster.file("log"), cluster.file("release"));
        let steps = r#"echo hang wait=0; until [ -e "$1" ]; do sleep 0.1; done"#;
        let mut job = machine.command("sh");
        job.args(["-c", &format!(r#"({steps}) | "$0"; exit 3"#)])
            .arg(machine.program("hsa_basic"))
            .arg(&release);
        let mut sbatch = Cluster::command("sbatch");
        sbatch.args(["--nodes=2", "--output", &log, "--chdir", &cluster.file("")]);
        sbatch.arg(repository().join("packaging/slurm/record.sbatch"));
        sbatch.args(cluster.task(&job)).run().success();
        let logged = |text: &str| {
            fs::read_to_string(&log)
                .unwrap_or_default()
                .matches(text)
                .count()
        };

        wait_until("both to hang", || logged(r#""hang""#) == 2);
        Cluster::command("scancel")
            .args(["--batch", "--signal=USR1", "1"])
            .run()
            .success();
        wait_until("the diagnosis", || logged("\nAlarms\n") == 1);
        fs::write(&release, "").unwrap();
        wait_until("the job's status", || {
            let shown = Cluster::command("scontrol")
                .args(["show", "job", "1"])
                .run();
            shown.stdout.contains(" ExitCode=3:0")
        });
        let text = fs::read_to_string(&log).unwrap();
        let verdict = &text[text.find("Verdict: ").unwrap()..];
        assert!(
            verdict.contains(" on a ") && verdict.contains(" on b "),
            "{text}"
        );

        fs::remove_file(&release).unwrap();
        fs::remove_file(&log).unwrap();
        sbatch.run().success();
        wait_until("the second job to hang", || logged(r#""hang""#) == 2);
        Cluster::command("scancel").arg("2").run().success();
        wait_until("the verdict of the cancelled job", || {
            logged("Verdict: ") > 0
        });
    });
}

/// Slurm's usual way to track processes, by control groups, signals nothing but the task.
#[test]
fn as_a_slurm_task_hsatop_passes_signals_on_and_never_fails_the_job() {
    let machine = e2e::Machine::new(e2e::Rocm::V7, &["gfx90a"]);
    // Saving takes longer than hsatop would otherwise stay.
    let job = "trap 'echo warned >&2' USR1; trap 'sleep 4; exit 7' TERM; echo running >&2
        while :; do sleep 0.05; done";
    for (file, said) in [
        (machine.file("task"), "recording to"),
        (machine.file("no/folder"), "unrecorded"),
    ] {
        let mut task = machine.command("sh");
        task.args(["-c", r#"SLURM_TASK_PID=$$ exec "$@""#, "sh"])
            .arg(e2e::hsatop_path());
        let mut task = task
            .args(["record", "-o", &file, "--", "sh", "-c", job])
            .start();
        task.wait_for_stderr(said);
        wait_until("the job", || task.stderr().contains("running\n"));
        task.signal(libc::SIGUSR1);
        task.wait_for_stderr("warned");
        task.signal(libc::SIGTERM);
        assert_eq!(task.wait().code(), Some(7));
    }
}

#[test]
fn the_manifests_fit_the_kubernetes_schema_and_hsatops_options() {
    let check = "import json, sys, yaml, kubernetes_validate\n\
        documents = list(yaml.safe_load_all(open(sys.argv[1])))\n\
        for document in documents: kubernetes_validate.validate(document, '1.33', strict=True)\n\
        print(json.dumps(documents[1]['spec']['template']['spec']['containers'][0]['args']))";
    let mut python = Command::new("python3");
    python
        .args(["-c", check])
        .env("PYTHONPATH", repository().join(".cache/kubernetes"));
    let arguments = python
        .arg(repository().join("packaging/kubernetes/daemonset.yaml"))
        .run()
        .json();
    let arguments = arguments
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it.as_str().unwrap());
    e2e::hsatop(arguments.chain(["--help"])).run().success();
}
