fn main() -> std::process::ExitCode {
    skillwatch::cli::main()
}
