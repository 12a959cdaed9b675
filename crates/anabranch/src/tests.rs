//! The command line as a whole, and the examples of it in the help and in the manual.

use std::fs;
use std::path::Path;

use crate::command_line;

/// `command` and all below it.
fn family(command: &clap::Command) -> Vec<&clap::Command> {
    [command].into_iter().chain(command.get_subcommands().flat_map(family)).collect()
}

/// Parses each call of `anabranch` in a shell script, and says how many there are.
fn parse_calls(script: &str, source: &str) -> usize {
    let (mut parser, mut count) = (command_line(), 0);
    for line in script.replace("\\\n", " ").lines().filter(|line| line.contains("anabranch ")) {
        let words = shlex::split(line).unwrap_or_else(|| panic!("{source}: a quote is not closed: {line}"));
        for call in words.split(|word| ["|", "&&", "||", "&"].contains(&word.as_str())) {
            let call = call.iter().skip_while(|word| word.contains('=') || *word == "sudo");
            let call = Vec::from_iter(call.take_while(|word| !["<", ">"].contains(&word.as_str())));
            if call.first().is_some_and(|program| program.rsplit('/').next() == Some("anabranch")) {
                count += 1;
                // Clap gives the help and the version as errors too.
                let refusal = parser.try_get_matches_from_mut(call).err().filter(clap::Error::use_stderr);
                assert_eq!(refusal.map(|error| error.to_string()), None, "{source}: {line}");
            }
        }
    }
    count
}

#[test]
fn no_flags_clash_and_every_command_shows_an_example_that_parses() {
    let root = command_line();
    for command in family(&root) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = help.split_once("Examples:").map_or("", |(_, examples)| examples);
        assert!(parse_calls(examples, command.get_name()) > 0 || command.has_subcommands(), "{}", command.get_name());
    }
    root.debug_assert();
}

#[test]
fn every_command_in_the_manual_parses() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut count = 0;
    for page in pages.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([root.join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        for script in text.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix("sh\n")) {
            count += parse_calls(script, &page.display().to_string());
        }
    }
    assert!(count > 50, "{count}");
}
