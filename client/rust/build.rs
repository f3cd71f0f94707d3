//! Tells the linker where pkg-config finds libpmud. Without an answer, the linker looks in its own folders.

use std::env;
use std::process::Command;

fn main() {
    for name in ["PKG_CONFIG", "PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR", "PKG_CONFIG_SYSROOT_DIR"] {
        println!("cargo:rerun-if-env-changed={name}");
    }
    // The build machine's own pkg-config knows nothing of another target's libraries.
    let native = env::var_os("HOST") == env::var_os("TARGET");
    let program = match env::var_os("PKG_CONFIG") {
        Some(program) => program,
        None if native => "pkg-config".into(),
        None => return,
    };
    match Command::new(program).args(["--libs-only-L", "pmud >= 2.0"]).output() {
        Ok(answer) if answer.status.success() => {
            let flags = format!(" {}", String::from_utf8_lossy(&answer.stdout).trim());
            for folder in flags.split(" -L").skip(1) {
                println!("cargo:rustc-link-search=native={}", folder.replace("\\ ", " "));
            }
        }
        _ => println!(
            "cargo:warning=pkg-config finds no libpmud 2.0 or newer; install libpmud-dev, or set PKG_CONFIG_PATH"
        ),
    }
}
