/// A fifth of a probe's time goes to glibc's allocator otherwise.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Else what a load or a large reply has freed stays with the process until it is next busy.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    skillwatch::cli::main()
}
