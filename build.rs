//! Every job pays for the start of `jobpen run`, and much of that is the dynamic loader's work.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| std::env::var(name).unwrap_or_default();
    let is_static = variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    if variable("CARGO_CFG_TARGET_ENV") == "gnu" && !is_static {
        // A position-independent program has some 30,000 pointers to fix at each start. The C
        // library, the heap and the stack are still placed at random.
        println!("cargo::rustc-link-arg-bins=-no-pie");
        // With the unwinder built in, libgcc_s need not be loaded.
        println!(
            "cargo::rustc-link-arg-bins=-Wl,--whole-archive,-l:libgcc_eh.a,--no-whole-archive"
        );
    }
    // The script is for the linker that Rust itself uses on this target.
    println!("cargo::rerun-if-changed=start-up.ld");
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let is_usual_linker = variable("RUSTC_LINKER").is_empty() && !flags.contains("link");
    if variable("PROFILE") == "release"
        && variable("TARGET") == "x86_64-unknown-linux-gnu"
        && is_usual_linker
    {
        // A file that is written through a mapping stays cached in single pages, and each start
        // then takes longer to map it. Despite its name, this makes LLD 21 and later use `write`.
        println!("cargo::rustc-link-arg-bins=-Wl,--mmap-output-file");
        println!("cargo::rustc-link-arg-bins=-T{}/start-up.ld", variable("CARGO_MANIFEST_DIR"));
    }
}
