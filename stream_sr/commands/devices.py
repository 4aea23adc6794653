def devices() -> None:
    """List the cameras, their modes, and the GPUs."""
    from stream_sr.live import cameras

    found = cameras.list_cameras()
    print("Cameras:" if found else "Cameras: none found.", flush=True)
    for number, camera in enumerate(found):
        print(f"  {camera.address if cameras.DRIVER == 'v4l2' else number}: {camera.name}")
        for mode in cameras.list_modes(camera):
            print(f"      {mode}", flush=True)

    import torch

    gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    print("GPUs:" if gpus else f"GPUs: none that torch {torch.__version__} can use, so the CPU does the work.")
    for index, gpu in enumerate(gpus):
        print(f"  cuda:{index}: {gpu.name}, {gpu.total_memory / 2**30:.0f} GiB")
