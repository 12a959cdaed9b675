//! `anabranch completion`: a script that teaches a shell the commands and flags.

use clap_complete::Shell;

use crate::failure::Failure;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  anabranch completion bash > ~/.local/share/bash-completion/completions/anabranch
  anabranch completion zsh > ~/.zfunc/_anabranch
  anabranch completion fish > ~/.config/fish/completions/anabranch.fish")]
pub(crate) struct Args {
    /// The shell that will read the script
    shell: Shell,
}

impl Args {
    pub(crate) fn run(self, mut command_line: clap::Command) -> Result<(), Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command_line, "anabranch", &mut script);
        output::write(&script)
    }
}
