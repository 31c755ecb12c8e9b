"""FTP and SFTP servers on loopback, each serving one directory to the user `me`."""

import os
import socket
import threading
from contextlib import contextmanager, suppress

import paramiko
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer


@contextmanager
def serve_ftp(root):
    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()

    Handler.authorizer.add_user("me", "secret", str(root), perm="elradfmw")
    server, is_stopped = FTPServer(("127.0.0.1", 0), Handler, ioloop=IOLoop()), threading.Event()

    def serve():
        while not is_stopped.is_set():
            server.ioloop.loop(timeout=0.01, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield f"ftp://me:secret@127.0.0.1:{server.address[1]}"
    finally:
        is_stopped.set()
        thread.join()


class _PasswordServer(paramiko.ServerInterface):
    def check_auth_password(self, username, password):
        return paramiko.AUTH_SUCCESSFUL if password == "secret" else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, channel_id):
        return paramiko.OPEN_SUCCEEDED


def _return_status(operation):
    def run(*arguments):
        try:
            result = operation(*arguments)
        except OSError as error:
            return paramiko.SFTPServer.convert_errno(error.errno)
        return paramiko.SFTP_OK if result is None else result

    return run


class _FileServer(paramiko.SFTPServerInterface):
    def __init__(self, server, root):
        self.root = str(root)

    @_return_status
    def open(self, path, flags, attributes):
        handle, mode = paramiko.SFTPHandle(flags), "wb" if flags & os.O_WRONLY else "rb"
        handle.readfile = handle.writefile = os.fdopen(os.open(self.root + path, flags), mode)
        return handle

    @_return_status
    def stat(self, path):
        return paramiko.SFTPAttributes.from_stat(os.stat(self.root + path))

    @_return_status
    def list_folder(self, path):
        entries = os.scandir(self.root + path)
        return [paramiko.SFTPAttributes.from_stat(entry.stat(), entry.name) for entry in entries]

    @_return_status
    def posix_rename(self, source, destination):
        os.replace(self.root + source, self.root + destination)

    mkdir = _return_status(lambda self, path, attributes: os.mkdir(self.root + path))
    rmdir = _return_status(lambda self, path: os.rmdir(self.root + path))
    remove = _return_status(lambda self, path: os.remove(self.root + path))


@contextmanager
def serve_sftp(root):
    host_key, transports = paramiko.ECDSAKey.generate(), []

    def serve():
        with suppress(OSError):  # The listener has been shut down.
            while True:
                connection, _ = listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                transports.append(transport := paramiko.Transport(connection))
                transport.add_server_key(host_key)
                transport.set_subsystem_handler("sftp", paramiko.SFTPServer, _FileServer, root)
                transport.start_server(threading.Event(), _PasswordServer())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield f"sftp://me:secret@127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            for transport in transports:
                transport.close()
