import av


def write_video(path, frames, codec="ffv1", pixel_format="gray", rate=10, rotation=0, ticks=None):
    with av.open(f"file:{path}", "w") as container:
        stream = container.add_stream(codec, rate)
        stream.codec_context.pix_fmt = pixel_format
        if rotation:
            stream.set_display_rotation(rotation)
        for number, pixels in enumerate(frames):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, pixel_format if pixel_format.startswith("gray") else "gray")
            frame.pts = ticks[number] if ticks else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_video(path):
    """Each frame's time and picture."""
    with av.open(f"file:{path}") as container:
        return [(frame.time, frame.to_image()) for frame in container.decode(video=0)]
