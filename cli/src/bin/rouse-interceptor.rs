fn main() -> std::process::ExitCode {
    rouse::rouse_interceptor()
}
