use crate::cli::Exit;
use crate::job_file;
use crate::show::Output;

pub fn schema(output: Output) -> Exit {
    let schema = job_file::schema().to_value();
    output.message(&format_args!("{schema:#}"), &schema);
    Exit::Done
}
