"""What is installed or fetched on a machine: extras, conda-forge's packages, the embedded broker."""
