fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // A position-independent program has some 30,000 pointers to fix at each start, which costs
    // `jobpen run` more than making the cgroup does. Libraries, heap and stack are still randomised.
    println!("cargo::rustc-link-arg-bins=-no-pie");
}
