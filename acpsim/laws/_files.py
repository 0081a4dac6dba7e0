"""The laws of a host's file system. Each gets the host, and an empty folder on it."""

from pathlib import PurePosixPath

from acpsim._host.contract import Host
from acpsim.laws._runner import Laws, expect, expect_error

LAWS = Laws()


@LAWS.add
async def info_fields(host: Host, top: str) -> None:
    """`info` has a name, an os and a home, and the home is a folder."""
    for name in ("name", "os", "home"):
        value = getattr(host.info, name)
        expect(f"info.{name} ({value!r}) is a text", bool(value and isinstance(value, str)), True)
    expect("the home is a folder", (await host.fs.stat(host.info.home)).is_dir, True)


@LAWS.add
async def fs_bytes(host: Host, top: str) -> None:
    """Bytes are read back as they were written, by str or by path object."""
    for data in (b"", bytes(range(256)) * 1024):
        await host.fs.write_bytes(f"{top}/{len(data)}", data)
        expect("read_bytes", await host.fs.read_bytes(PurePosixPath(top, str(len(data)))), data)


@LAWS.add
async def fs_text(host: Host, top: str) -> None:
    """Text is UTF-8, and its line ends and byte order mark are kept."""
    text = "\ufeffa\r\nb\rc\né🙂"
    await host.fs.write_text(f"{top}/a", text)
    expect("read_bytes after write_text", await host.fs.read_bytes(f"{top}/a"), text.encode())
    expect("read_text", await host.fs.read_text(f"{top}/a"), text)


@LAWS.add
async def fs_overwrite(host: Host, top: str) -> None:
    """A write replaces the whole file."""
    await host.fs.write_text(f"{top}/a", "a long text")
    await host.fs.write_text(f"{top}/a", "short")
    expect("the file after a second write", await host.fs.read_text(f"{top}/a"), "short")


@LAWS.add
async def fs_missing(host: Host, top: str) -> None:
    """What is not there raises FileNotFoundError, and a write makes no parents."""
    fs, path = host.fs, f"{top}/missing"
    for call in (fs.read_bytes, fs.read_text, fs.list, fs.stat, fs.remove):
        await expect_error(f"{call.__name__} of a missing path", call(path), FileNotFoundError)
    await expect_error("rename of it", fs.rename(path, f"{top}/b"), FileNotFoundError)
    await expect_error("a write below it", fs.write_text(f"{path}/a", ""), FileNotFoundError)


@LAWS.add
async def fs_wrong_kind(host: Host, top: str) -> None:
    """A folder for a file raises IsADirectoryError, and the reverse NotADirectoryError."""
    fs, file = host.fs, f"{top}/file"
    await fs.write_text(file, "")
    await expect_error("a read of a folder", fs.read_bytes(top), IsADirectoryError)
    await expect_error("a write to a folder", fs.write_text(top, ""), IsADirectoryError)
    await expect_error("list of a file", fs.list(file), NotADirectoryError)
    await expect_error("a write below a file", fs.write_text(f"{file}/a", ""), NotADirectoryError)


@LAWS.add
async def fs_mkdir(host: Host, top: str) -> None:
    """`mkdir` makes parents only with `parents`, and takes a folder only with `exist_ok`."""
    fs, deep = host.fs, f"{top}/a/b"
    await expect_error("mkdir with no parent", fs.mkdir(deep), FileNotFoundError)
    await fs.mkdir(deep, parents=True)
    await fs.mkdir(deep, exist_ok=True)
    await expect_error("mkdir again", fs.mkdir(deep, parents=True), FileExistsError)
    await fs.write_text(f"{deep}/c", "")
    await expect_error("mkdir of a file", fs.mkdir(f"{deep}/c", exist_ok=True), FileExistsError)


@LAWS.add
async def fs_list(host: Host, top: str) -> None:
    """`list` gives the names in a folder, hidden and odd ones too, sorted."""
    names = ["b", ".hidden", "a 'b' $c*", "日本語", "Z"]
    for name in names:
        await host.fs.write_text(f"{top}/{name}", "")
    await host.fs.mkdir(f"{top}/folder/below", parents=True)
    expect("list", await host.fs.list(top), sorted([*names, "folder"]))


@LAWS.add
async def fs_stat(host: Host, top: str) -> None:
    """`stat` tells a file from a folder. A file's size is in bytes, and a folder's is 0."""
    await host.fs.write_text(f"{top}/a", "é")
    for path, due in ((f"{top}/a", (False, 2)), (top, (True, 0))):
        found = await host.fs.stat(path)
        expect(f"is_dir and size of {path}", (found.is_dir, found.size), due)


@LAWS.add
async def fs_exists(host: Host, top: str) -> None:
    """`exists` is true of files and folders, and false, with no error, of anything else."""
    await host.fs.write_text(f"{top}/a", "")
    for path, due in ((top, True), (f"{top}/a", True), (f"{top}/b", False), (f"{top}/a/b", False)):
        expect(f"exists({path!r})", await host.fs.exists(path), due)


@LAWS.add
async def fs_remove(host: Host, top: str) -> None:
    """`remove` takes a file or an empty folder, and a full one only with `recursive`."""
    fs = host.fs
    await fs.mkdir(f"{top}/full/below", parents=True)
    await fs.mkdir(f"{top}/empty")
    await fs.write_text(f"{top}/file", "")
    await expect_error("remove of a full folder", fs.remove(f"{top}/full"), OSError)
    await fs.remove(f"{top}/file")
    await fs.remove(f"{top}/empty")
    expect("what is left", await fs.list(top), ["full"])
    await fs.remove(f"{top}/full", recursive=True)
    expect("what is left after a recursive remove", await fs.list(top), [])


@LAWS.add
async def fs_rename(host: Host, top: str) -> None:
    """`rename` moves a file or a folder, and replaces a file but never a full folder."""
    fs = host.fs
    await fs.mkdir(f"{top}/a")
    await fs.write_text(f"{top}/a/file", "old")
    await fs.write_text(f"{top}/new", "new")
    await fs.rename(f"{top}/new", f"{top}/a/file")
    await fs.rename(f"{top}/a", f"{top}/b")
    expect("the names after two renames", await fs.list(top), ["b"])
    await fs.mkdir(f"{top}/c")
    await expect_error("rename over a full folder", fs.rename(f"{top}/c", f"{top}/b"), OSError)
    expect("the file that was replaced", await fs.read_text(f"{top}/b/file"), "new")
