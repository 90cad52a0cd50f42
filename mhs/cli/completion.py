"""`mhs completion`: the script with which a shell completes commands and flags."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        'For bash or zsh, put eval "$(mhs completion bash)" or the like into its start-up file. '
        "For fish, run: mhs completion fish > ~/.config/fish/completions/mhs.fish"
    )
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def run(args: argparse.Namespace) -> int:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["mhs"], shell=args.shell))
    return 0
