use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=drumlin");
    let files = ["schema", "archive", "backfill", "purge", "whole", "dynamo", "fleet", "run", "steps"]
        .map(|name| format!("drumlin/{name}.proto"));
    let descriptors = protox::compile(files, ["."])?;
    pbjson_build::Builder::new()
        .register_descriptors(&descriptors.encode_to_vec())?
        .btree_map(["."])
        .preserve_proto_field_names()
        .ignore_unknown_fields()
        .build(&[".drumlin"])?;
    prost_build::Config::new().btree_map(["."]).compile_fds(descriptors)?;
    Ok(())
}
