fn main() -> std::process::ExitCode {
    jobpen::main()
}
