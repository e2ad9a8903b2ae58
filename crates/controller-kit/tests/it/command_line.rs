//! Mistakes at the start.

use std::net::TcpListener;
use std::process::Command;

use flotilla_test_kit::{Port, Process, scratch_dir, until};

use crate::SIXTH;

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(&*SIXTH);
    command
        .env_clear()
        .env("FLOTILLA_METRICS_BIND_ADDRESS", "0")
        .env("FLOTILLA_HEALTH_PROBE_BIND_ADDRESS", "0")
        .args(args);
    command
}

#[test]
fn each_mistake_gets_one_line_that_names_it() {
    let (dir, nobody) = (scratch_dir(), Port::reserve());
    let file = |name: &str, text: &str| {
        std::fs::write(dir.path().join(name), text).unwrap();
        format!("--kubeconfig={}", dir.path().join(name).display())
    };
    let config = format!(
        "{{clusters: [{{name: a, cluster: {{server: 'http://{nobody}'}}}}], contexts: [{{name: a, context: {{cluster: a}}}}], current-context: a}}"
    );
    let (good, broken, empty) =
        (file("good", &config), file("broken", "users: [{token: hunter2"), file("empty", ""));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let in_use = format!("--metrics-bind-address={}", taken.local_addr().unwrap());
    for (args, code, names) in [
        (&["--nonsense"][..], 2, "--nonsense"),
        (&["--resync=10"], 2, "such as 30s"),
        (&["--concurrency=0"], 2, "--concurrency"),
        (&["--watch-label-selector=a b"], 2, "label key"),
        (&["--metrics-bind-address=8080"], 2, "such as :8080"),
        (&["--leader-elect", "--leader-election-renew-deadline=1m"], 2, "shorter than"),
        (&["--leader-elect=false"], 1, "set --kubeconfig"),
        (&["--kubeconfig=/nowhere"], 1, "/nowhere"),
        (&[&broken], 1, "not YAML"),
        (&[&empty], 1, "empty"),
        (&[&good, "--context=other"], 1, "other"),
        (&[&good, &in_use], 1, "in use"),
    ] {
        let output = command(args).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            said.lines().count() == 1 && said.contains(names) && !said.contains("hunter2"),
            "{args:?}: {said}"
        );
        assert_eq!(output.status.code(), Some(code), "{args:?}");
    }

    let waiting = Process::spawn(command(&[&good]));
    until("the cause to be logged", || {
        waiting.log().contains(&format!("cannot reach the API server at http://{nobody}"))
    });
    assert_eq!(waiting.terminate().code(), Some(0));
}
