"""Reading a results folder. It needs no key, dataset, network or Prefect."""
