use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use flotilla_test_kit::{Process, scratch_dir, until};
use rustix::process::{Pid, Signal, kill_process_group};

const VICTIM: &str = "TEST_KIT_VICTIM";

/// Starts a child that has a child of its own, says what it has made, and waits to be ended.
fn play_the_victim() {
    let dir = scratch_dir();
    let mut command = Command::new("sh");
    command.args(["-c", "sleep 1000 & echo $!; wait"]);
    let child = Process::spawn(command);
    until("a grandchild", || child.log().ends_with('\n'));
    println!(
        "\nmade {} {} {}",
        child.id(),
        child.log().trim(),
        dir.path().parent().expect("a parent").display()
    );
    let _ = std::io::stdin().read_line(&mut String::new());
    panic!("a failing test");
}

fn is_running(id: &str) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", id]).output().expect("run ps").stdout;
    state.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

#[test]
fn nothing_outlives_a_test_however_it_ends() {
    if std::env::var_os(VICTIM).is_some() {
        return play_the_victim();
    }
    for signal in [None, Some(Signal::INT), Some(Signal::TERM), Some(Signal::KILL)] {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--nocapture", "nothing_outlives"]).env(VICTIM, "1").process_group(0);
        let mut victim = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines().map_while(Result::ok);
        let made = lines.find(|line| line.starts_with("made ")).unwrap();
        let [_, child, grandchild, root] = made.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            panic!("{made}")
        };
        assert!(is_running(child) && is_running(grandchild) && Path::new(root).exists());

        if let Some(signal) = signal {
            kill_process_group(Pid::from_child(&victim), signal).unwrap();
        }
        assert!(!victim.wait().unwrap().success());
        until("it all to go", || {
            !is_running(child) && !is_running(grandchild) && !Path::new(root).exists()
        });
    }
}
