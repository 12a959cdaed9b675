//! Lists the commands and their arguments, from the tree that parses them.

use clap::{Arg, ArgAction, Command};

use super::{Listing, check};

/// `inherited` are the arguments that the command above has too, and that are listed there.
fn list(command: &Command, path: &str, inherited: &Listing, listing: &mut Listing) {
    listing.insert(path.to_owned());
    listing.extend(command.get_all_aliases().map(|alias| format!("{path} (also {alias})")));
    let arguments = command.get_arguments().filter(|argument| !argument.is_hide_set());
    let arguments: Listing = arguments.map(describe).collect();
    listing.extend(arguments.difference(inherited).map(|argument| format!("{path} {argument}")));
    listing.extend(inherited.difference(&arguments).map(|argument| format!("{path} (without {argument})")));
    for below in command.get_subcommands().filter(|below| !below.is_hide_set() && below.get_name() != "help") {
        list(below, &format!("{path} {}", below.get_name()), &arguments, listing);
    }
}

fn describe(argument: &Arg) -> String {
    let longs = argument.get_long().into_iter().chain(argument.get_all_aliases().unwrap_or_default());
    let shorts = argument.get_short().into_iter().chain(argument.get_all_short_aliases().unwrap_or_default());
    let mut words: Vec<_> = longs.map(|long| format!("--{long}")).collect();
    words.extend(shorts.map(|short| format!("-{short}")));
    words.extend(argument.get_index().map(|index| format!("#{index}")));
    if argument.get_action().takes_values() {
        words.extend(argument.get_value_names().unwrap_or_default().iter().map(|name| format!("<{name}>")));
        words.extend(argument.get_possible_values().iter().map(|value| format!("[value: {}]", value.get_name())));
        words.extend(
            argument.get_default_values().iter().map(|value| format!("[default: {}]", value.to_string_lossy())),
        );
    }
    words.extend(argument.get_env().map(|variable| format!("[env: {}]", variable.display())));
    words.extend(matches!(argument.get_action(), ArgAction::Append).then(|| "[repeats]".to_owned()));
    words.extend(argument.is_required_set().then(|| "[required]".to_owned()));
    words.join(" ")
}

#[test]
fn the_commands_and_flags_are_as_listed() {
    let (mut command, mut listing) = (crate::command_line(), Listing::new());
    command.build();
    list(&command, "anabranch", &Listing::new(), &mut listing);
    check("command-line.txt", &listing);
}
