//! Compiles the `.proto` files without `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for name in ["externalscaler", "demand"] {
        let mut compiler = protox::Compiler::new(["proto"])?;
        compiler.include_source_info(true).open_file(format!("{name}.proto"))?;
        fs::write(out.join(format!("{name}.descriptor")), compiler.encode_file_descriptor_set())?;
        tonic_prost_build::configure()
            .boxed(".rouse.demand.v1.RouteDemand.wake")
            .boxed(".rouse.demand.v1.RouteDemand.waking")
            .boxed(".rouse.demand.v1.RouteDemand.last_request")
            .compile_fds(compiler.file_descriptor_set())?;
    }
    Ok(())
}
